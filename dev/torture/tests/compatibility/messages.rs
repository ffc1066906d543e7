//! Each kind of message, written by one release and carried on by the other.

use serde_json::{Value, json};

use crate::dq::{Dq, seen_by_both};

pub(crate) fn pass_every_kind(writer: &Dq, reader: &Dq) {
    for pass in [delayed, retried, segmented, recurring, parked] {
        pass(writer, reader);
    }
    for topic in ["delayed", "retried", "segmented", "recurring", "parked"] {
        let stats = look(writer, reader, &format!("stats {topic}"));
        assert_has(&stats, json!({"waiting": 0, "due": 0, "running": 0, "parked": 0}));
    }
}

fn delayed(writer: &Dq, reader: &Dq) {
    let sent = writer.one("send delayed soon --id a --after 500ms --header tenant=eu");
    let message =
        json!({"id": "a", "payload": "soon", "headers": {"tenant": "eu"}, "due_ms": sent["due_ms"]});
    assert_has(&look(writer, reader, "get delayed a"), message.clone());
    assert_has(&take(reader, "delayed"), message);

    writer.one("send delayed first --id b --after 1h");
    assert_has(&reader.one("send delayed second --id b --after 1h"), json!({"outcome": "replaced"}));
    assert_has(&look(writer, reader, "list delayed"), json!({"payload": "second", "status": "waiting"}));
    let moved = writer.one("reschedule delayed b --after 100ms");
    assert_has(&take(reader, "delayed"), json!({"payload": "second", "due_ms": moved["due_ms"]}));
}

fn retried(writer: &Dq, reader: &Dq) {
    writer.one("send retried job --id a");
    for (attempt, listener) in [(1, writer), (2, reader)] {
        assert_has(&take(listener, "retried --retry-after 100ms -- false"), json!({"attempt": attempt}));
        let waiting = look(writer, reader, "get retried a");
        assert_has(&waiting, json!({"attempt": attempt + 1, "error": "false ended with exit status: 1"}));
    }
    assert_has(&take(writer, "retried"), json!({"payload": "job", "attempt": 3}));
}

fn segmented(writer: &Dq, reader: &Dq) {
    let start = due(&writer.one("send segmented job --id a --segments 0,200ms,400ms"));
    for (segment, listener) in (0..).zip([reader, writer, reader]) {
        let step = json!({"payload": "job", "segment": segment, "due_ms": start + 200 * segment});
        let waiting = look(writer, reader, "get segmented a");
        assert_has(&waiting, json!({"segment_count": 3}));
        assert_has(&waiting, step.clone());
        assert_has(&take(listener, "segmented"), step);
    }
}

fn recurring(writer: &Dq, reader: &Dq) {
    let mut next = due(&writer.one("send recurring job --id a --repeat '@every 300ms'"));
    for listener in [reader, writer, reader] {
        assert_has(&take(listener, "recurring"), json!({"payload": "job", "due_ms": next}));
        let waiting = look(writer, reader, "get recurring a");
        assert!(due(&waiting) > next && (due(&waiting) - next).is_multiple_of(300), "{waiting} after {next}");
        next = due(&waiting);
    }
    assert_has(&reader.one("send recurring job --id a --repeat '@every 300ms'"), json!({"outcome": "kept"}));
    reader.one("cancel recurring a");
}

fn parked(writer: &Dq, reader: &Dq) {
    writer.one("send parked job --id a --header tenant=eu");
    let message = json!({"id": "a", "payload": "job", "headers": {"tenant": "eu"}});
    take(writer, "parked --retries 0 -- false");
    let copy = look(writer, reader, "parked list parked");
    assert_has(&copy, message.clone());
    assert_has(&copy, json!({"reason": "retries-exhausted"}));
    let replay = format!("parked replay parked {}", copy["key"].as_str().unwrap());
    assert_has(&reader.one(&replay), json!({"replayed": 1}));
    assert_has(&take(writer, "parked"), message);
}

/// Listens for one delivery, which must not be early.
#[track_caller]
pub(crate) fn take(listener: &Dq, arguments: &str) -> Value {
    let delivery = listener.one(&format!("listen --count 1 --for 60s {arguments}"));
    assert!(delivery["started_ms"].as_u64().unwrap() >= due(&delivery), "early: {delivery}");
    delivery
}

#[track_caller]
pub(crate) fn look(writer: &Dq, reader: &Dq, arguments: &str) -> Value {
    let mut objects = seen_by_both(writer, reader, arguments);
    assert_eq!(objects.len(), 1, "dq {arguments}: {objects:?}");
    objects.remove(0)
}

pub(crate) fn due(object: &Value) -> u64 {
    object["due_ms"].as_u64().unwrap()
}

#[track_caller]
pub(crate) fn assert_has(object: &Value, fields: Value) {
    for (field, value) in fields.as_object().unwrap() {
        assert_eq!(object.get(field), Some(value), "{field} of {object}");
    }
}
