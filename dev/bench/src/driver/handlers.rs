//! The handlers, and what they note.

use std::time::Duration;

use dq_core::{Delivery, HandlerResult, Worker};
use parking_lot::Mutex;

use super::claims::CLAIMS;
use super::{BLOCKED, Payload};
use crate::protocol::{Report, Span, unix_millis};

pub(super) struct Log {
    /// By message number; NaN until it is handled.
    pub late: Vec<f32>,
    pub handled: usize,
    duplicates: usize,
    spans: Vec<Span>,
    blocked_started: usize,
}

pub(super) static LOG: Mutex<Log> =
    Mutex::new(Log { late: Vec::new(), handled: 0, duplicates: 0, spans: Vec::new(), blocked_started: 0 });

impl Log {
    fn note(&mut self, message: &Payload, start: f64) {
        match self.late.get_mut(message.id) {
            Some(late) if late.is_nan() => {
                *late = (start - message.due as f64) as f32;
                self.handled += 1;
            }
            _ => self.duplicates += 1,
        }
    }
}

pub(super) async fn note_the_time(message: Delivery<Payload>) -> HandlerResult<()> {
    let now = unix_millis();
    LOG.lock().note(&message, now);
    Ok(())
}

/// For messages in groups. A blocked message that starts never ends, and so keeps its group full.
pub(super) async fn note_the_span(message: Delivery<Payload>, work: Duration) -> HandlerResult<()> {
    let start = unix_millis();
    if message.id == BLOCKED {
        LOG.lock().blocked_started += 1;
        return std::future::pending().await;
    }
    if !work.is_zero() {
        tokio::time::sleep(work).await;
    }
    let span = Span { id: message.id, due: message.due, start, end: unix_millis() };
    let mut log = LOG.lock();
    log.note(&message, start);
    log.spans.push(span);
    Ok(())
}

pub(super) fn report(worker: Option<&Worker>) -> Report {
    let log = LOG.lock();
    Report {
        late: (0..).zip(log.late.iter().copied()).filter(|(_, late)| !late.is_nan()).collect(),
        duplicates: log.duplicates,
        error: worker.and_then(|worker| worker.health().routes.into_iter().find_map(|route| route.error)),
        spans: log.spans.clone(),
        blocked_started: log.blocked_started,
        claims: CLAIMS.lock().clone(),
    }
}
