//! What a route knows about the work that waits for it.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::{Scope, Timestamp};

#[derive(Default)]
pub(super) struct Outlook {
    known: Mutex<Known>,
    pub changed: Notify,
}

/// News only ever makes this earlier. A claim takes it away, and merges in what it learns, so that a hint which
/// arrives meanwhile counts after the claim.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Known {
    pub earliest_due: Option<Timestamp>,
    /// The low-water mark for the next claim, and its tiebreak.
    pub mark: (Timestamp, u64),
    pub has_assignments: bool,
}

impl Known {
    pub(super) const NOTHING: Self =
        Self { earliest_due: None, mark: (Timestamp::MAX, 0), has_assignments: false };
    pub(super) const ASSIGNMENTS: Self = Self { has_assignments: true, ..Self::NOTHING };

    pub(super) fn due_at(due: Timestamp) -> Self {
        Self { earliest_due: Some(due), mark: (due, 0), has_assignments: false }
    }
}

impl Outlook {
    pub(super) fn known(&self) -> Known {
        *self.known.lock()
    }

    /// Takes what a claim of this scope is about to answer.
    pub(super) fn take(&self, scope: Scope) -> Known {
        let mut known = self.known.lock();
        if scope == Scope::All {
            return std::mem::replace(&mut known, Known::NOTHING);
        }
        Known { has_assignments: std::mem::take(&mut known.has_assignments), ..Known::NOTHING }
    }

    /// Merges news in, and says whether a scheduler could tell the difference.
    pub(super) fn merge(&self, news: Known) -> bool {
        let mut known = self.known.lock();
        let before = (known.earliest_due, known.has_assignments);
        known.earliest_due = known.earliest_due.into_iter().chain(news.earliest_due).min();
        known.mark = known.mark.min(news.mark);
        known.has_assignments |= news.has_assignments;
        before != (known.earliest_due, known.has_assignments)
    }

    /// Merges news in, and wakes the poller if that matters.
    pub(super) fn tell(&self, news: Known) {
        if self.merge(news) {
            self.changed.notify_one();
        }
    }
}
