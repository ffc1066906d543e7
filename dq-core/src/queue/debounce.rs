//! Putting a message off for as long as sends keep coming, up to a limit.
//!
//! The time of a window's first send is in the message's state. Each send reads it, and replaces the message on
//! condition that no other send or claim has come between.

use std::time::Duration;

use super::access::Access;
use super::{Queue, Receipt};
use crate::message::Progress;
use crate::store::{Condition, Put, PutResult, Record, Timestamp, When};
use crate::wire::{decode_state, encode_state};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct Debounce {
    pub quiet: Duration,
    pub max_wait: Duration,
}

impl Debounce {
    pub(super) fn new(quiet: Duration, max_wait: Duration) -> Result<Self> {
        if max_wait < quiet {
            let why = format!("max_wait ({max_wait:?}) is shorter than quiet ({quiet:?})");
            return Err(Error::invalid("debounce", why));
        }
        Ok(Self { quiet, max_wait })
    }

    /// Stores `put`, with the due time and state of its window.
    pub(super) async fn send(self, queue: &Queue, access: &mut Access<'_>, put: Put) -> Result<Receipt> {
        loop {
            let reply = access.get(&put.id).await?;
            let first = reply.value.as_ref().and_then(window_start).unwrap_or(reply.now.round_up());
            let due = (reply.now + self.quiet).min(first + self.max_wait);
            let put = Put {
                stamp: queue.client().entropy.stamp(),
                due: When::At(due),
                state: encode_state(&Progress { debounced_since: Some(first), ..Progress::default() }),
                condition: match &reply.value {
                    None => Condition::IfAbsent,
                    Some(record) if record.damage.is_some() => Condition::Always,
                    Some(record) => Condition::IfUnchanged(record.version()),
                },
                ..put.clone()
            };
            let id = put.id.clone();
            match access.put(put).await? {
                PutResult::Kept { .. } | PutResult::Changed => {}
                stored => return Receipt::of_put(id, stored),
            }
        }
    }
}

/// `None` if the message was not debounced, or has started.
fn window_start(record: &Record) -> Option<Timestamp> {
    let (progress, _) = decode_state(&record.state);
    progress.debounced_since.filter(|_| record.claims == 0 && !progress.was_delivered())
}
