//! How errors read when they are printed with their causes.

use std::io;

use crate::rig::*;

fn with_causes(error: impl Into<anyhow::Error>) -> String {
    format!("{:#}", error.into())
}

#[test]
fn a_marked_message_appears_once() {
    let failed = || Err::<(), _>(anyhow!("SMTP {}", 451 + std::hint::black_box(0)));
    let literal = Err::<(), _>(anyhow!("SMTP 451")).permanent();
    for marked in [literal, failed().retry_after(DAY), failed().retry_after(DAY).permanent()] {
        assert!(marked.is_permanent() || marked.retry_delay() == Some(DAY));
        assert_eq!(with_causes(marked.unwrap_err()), "SMTP 451");
    }
}

#[test]
fn a_codecs_error_appears_once() {
    assert_eq!(with_causes(Error::Encode("no".into())), "cannot encode the payload: no");
    let cause = anyhow!("at byte 3").context("not JSON");
    assert_eq!(with_causes(Error::Decode(cause.into())), "cannot decode the message: not JSON: at byte 3");
}

#[test]
fn a_drivers_error_appears_once() {
    let reset = || io::Error::other("connection reset");
    let told = StoreError::interrupted("lost the connection: connection reset").with_source(reset());
    assert_eq!(with_causes(Error::Store(told)), "lost the connection: connection reset");
    let untold = StoreError::interrupted("lost the connection").with_source(reset());
    assert_eq!(with_causes(Error::Store(untold)), "lost the connection: connection reset");
}
