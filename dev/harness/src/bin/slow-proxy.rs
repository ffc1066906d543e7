//! Prints the port of a loopback proxy that makes each round trip longer, and serves until it is interrupted.

use std::process::ExitCode;
use std::time::Duration;

fn main() -> ExitCode {
    let numbers: Result<Vec<u16>, _> = std::env::args().skip(1).map(|argument| argument.parse()).collect();
    let Ok(&[port, millis]) = numbers.as_deref() else {
        eprintln!("usage: slow-proxy PORT MILLISECONDS");
        return ExitCode::from(2);
    };
    let proxy = dq_harness::Proxy::with_system_buffers(port);
    proxy.delay(Duration::from_millis(millis.into()) / 2);
    println!("{}", proxy.port());
    loop {
        std::thread::park();
    }
}
