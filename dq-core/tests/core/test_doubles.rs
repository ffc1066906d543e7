//! What an application's tests give to a handler in place of a worker.

use anyhow::Context;
use futures::FutureExt;

use crate::rig::*;

#[test]
fn a_made_up_delivery_tells_what_it_was_given() {
    let due = start_time();
    let meta = Meta::new("jobs", 17).with_due(due).with_started(due + ms(5)).with_planned(due - DAY);
    let meta = meta.with_header("tenant", "t").with_node(Node::new("web-1"));
    assert_eq!((meta.due(), meta.started(), meta.planned()), (due, due + ms(5), due - DAY));
    assert_eq!(
        (meta.lateness(), meta.headers().get("tenant"), meta.node().name()),
        (ms(5), Some("t"), "web-1")
    );
}

#[test]
fn an_interruption_is_seen_by_that_delivery_alone() {
    let calm = Meta::new("jobs", 17);
    let interrupted = calm.clone().with_interruption();
    assert!(interrupted.is_interrupted() && !interrupted.is_lease_lost() && !calm.is_interrupted());
    assert_eq!(
        (interrupted.interrupted().now_or_never(), calm.interrupted().now_or_never()),
        (Some(()), None)
    );
}

#[tokio::test]
async fn a_probe_shows_the_error_and_its_marks() {
    let failed = || Err::<(), _>(anyhow!("no"));
    for (result, marks) in [
        (failed(), (false, None)),
        (failed().permanent(), (true, None)),
        (failed().retry_after(DAY), (false, Some(DAY))),
    ] {
        let (ack, probe) = Ack::probe();
        ack.fail(result.context("paying").unwrap_err()).await.unwrap();
        let Some(Acked::Failed { error, permanent, retry_after, .. }) = probe.acked() else {
            panic!("{probe:?}")
        };
        assert_eq!((error.as_str(), (*permanent, *retry_after)), ("paying: no", marks));
    }
}
