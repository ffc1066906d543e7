//! Runs a command with the shared test servers named in its environment, and removes them afterwards.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    let Some(program) = arguments.next() else {
        eprintln!("usage: with-servers COMMAND [ARGUMENT..]");
        return ExitCode::from(2);
    };
    let mut command = Command::new(&program);
    // `cargo run` sets these, and build scripts that watch them would make a nested cargo rebuild.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    match command.args(arguments).envs(dq_harness::shared_environment()).status() {
        Ok(status) => {
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            code.and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from)
        }
        Err(error) => {
            eprintln!("with-servers: cannot run {}: {error}", program.display());
            ExitCode::from(127)
        }
    }
}
