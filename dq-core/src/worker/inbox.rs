//! News of messages to claim, on its way to the fetch stage.

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::store::Timestamp;

/// Where a claim starts to look: [`Claim::mark`](crate::store::Claim::mark) with its tiebreak.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Mark {
    pub due: Timestamp,
    pub tiebreak: u64,
}

/// Reasons to claim. Merging only ever adds to them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct News {
    /// The earliest record that is known to be there.
    pub earliest: Option<Mark>,
    pub has_assignments: bool,
    /// This route has stored copies of a broadcast, which belong to the round that claimed it.
    pub has_copies: bool,
    /// This route has freed a permit, so the next message of that group may be ready.
    pub has_freed_permit: bool,
}

impl News {
    pub(super) const ASSIGNMENTS: Self =
        Self { earliest: None, has_assignments: true, has_copies: false, has_freed_permit: false };

    pub(super) fn due_at(due: Timestamp) -> Self {
        Self { earliest: Some(Mark { due, tiebreak: 0 }), ..Self::default() }
    }

    pub(super) fn merge(&mut self, more: Self) {
        self.earliest = self.earliest.into_iter().chain(more.earliest).min();
        self.has_assignments |= more.has_assignments;
        self.has_copies |= more.has_copies;
        self.has_freed_permit |= more.has_freed_permit;
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    news: News,
    /// The fetch stage already expects a message at this time, so later ones need not wake it.
    expected: Option<Timestamp>,
}

impl Inbox {
    pub(super) fn post(&self, news: News) {
        let mut state = self.state.lock();
        state.news.merge(news);
        let is_sooner = news.earliest.is_some_and(|mark| state.expected.is_none_or(|due| mark.due < due));
        if is_sooner || news.has_assignments || news.has_copies || news.has_freed_permit {
            self.wake.notify_one();
        }
    }

    /// Makes the fetch stage plan again, with or without news.
    pub(super) fn wake(&self) {
        self.wake.notify_one();
    }

    /// Empties the inbox. `expected` is the earliest due time that the caller knew of before.
    pub(super) fn take(&self, expected: Option<Timestamp>) -> News {
        let mut state = self.state.lock();
        let news = std::mem::take(&mut state.news);
        state.expected = expected.into_iter().chain(news.earliest.map(|mark| mark.due)).min();
        news
    }

    pub(super) async fn woken(&self) {
        self.wake.notified().await;
    }
}
