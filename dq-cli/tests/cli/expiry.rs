//! Messages that expire, by their own limit or their listener's.

use serde_json::json;

use crate::support::{Dq, fields, on_both_stores};

on_both_stores!(a_late_message_is_parked_and_a_replay_runs, a_listener_has_a_limit_and_may_discard);

fn a_late_message_is_parked_and_a_replay_runs(dq: Dq) {
    dq.one("send t x --id late --at 1700000000 --expires-after 1,5h");
    dq.one("send t x --id timely --expires-after 1h");
    assert_eq!(dq.one("get t late")["expires_after_ms"], 5_400_000);
    dq.run("get t late").exits(0).prints("expires     1h 30m after its planned time\n");

    assert_eq!(dq.one("listen t --count 1")["id"], "timely");
    let parked = dq.one("parked list t");
    assert_eq!(fields(&parked, "id reason expires_after_ms"), json!(["late", "expired", 5_400_000]));

    dq.one("parked replay t --all");
    assert_eq!(dq.one("get t late")["expires_after_ms"], json!(null));
    assert_eq!(dq.one("listen t --count 1 --expires-after 1ns")["id"], "late");
}

fn a_listener_has_a_limit_and_may_discard(dq: Dq) {
    dq.write("dq.yaml", "topics: { t: { expires_after: 1h, expired: discard } }");
    for (flags, parked) in [
        ("--expires-after 1h --expired discard", 0),
        ("--expires-after 1h", 1),
        ("--config dq.yaml --expired park", 2),
    ] {
        dq.one("send t x --id late --at 1700000000");
        dq.one("send t x --id timely");
        assert_eq!(dq.one(&format!("listen t --count 1 {flags}"))["id"], "timely");
        assert_eq!(dq.counts("t"), [0, 0, 0, parked], "{flags}");
    }
    dq.one("send t x --id late --at 1700000000");
    assert_eq!(dq.one("listen t --count 1 --config dq.yaml --expires-after 0")["id"], "late");
}
