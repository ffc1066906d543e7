//! Telling the application's callbacks of deliveries, without ever waiting for them.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Event, panics};

/// More are dropped, so that a callback that hangs cannot use up the memory.
const MOST_WAITING: usize = 100_000;

pub(super) type Callback = Box<dyn FnMut(Event) + Send>;

/// The events of one worker. A blocking task tells them in order, and exists only while there are any.
pub(super) struct Events {
    state: Mutex<State>,
    all_told: Notify,
}

struct State {
    waiting: Vec<Event>,
    is_dropping: bool,
    /// `None` while the task has them.
    callbacks: Option<Vec<Callback>>,
}

impl Events {
    pub(super) fn new(callbacks: Vec<Callback>) -> Option<Arc<Self>> {
        let callbacks = Some(callbacks).filter(|callbacks| !callbacks.is_empty())?;
        let state = State { waiting: Vec::new(), is_dropping: false, callbacks: Some(callbacks) };
        Some(Arc::new(Self { state: Mutex::new(state), all_told: Notify::new() }))
    }

    pub(super) fn post(self: &Arc<Self>, event: Event) {
        let mut state = self.state.lock();
        if state.waiting.len() < MOST_WAITING {
            state.waiting.push(event);
        } else if !std::mem::replace(&mut state.is_dropping, true) {
            tracing::warn!("`on_event` is {MOST_WAITING} events behind; dropping events until it catches up");
        }
        if let Some(callbacks) = state.callbacks.take() {
            drop(state);
            let events = self.clone();
            tokio::task::spawn_blocking(move || events.tell(callbacks));
        }
    }

    fn tell(&self, mut callbacks: Vec<Callback>) {
        loop {
            let mut state = self.state.lock();
            if state.waiting.is_empty() {
                (state.callbacks, state.is_dropping) = (Some(callbacks), false);
                return self.all_told.notify_waiters();
            }
            let events = std::mem::take(&mut state.waiting);
            drop(state);
            for event in events {
                for (callback, event) in std::iter::zip(&mut callbacks, std::iter::repeat(event)) {
                    if let Err(panic) = panics::catch(|| callback(event)) {
                        tracing::error!(error = ?panic, "`on_event` panicked");
                    }
                }
            }
        }
    }

    /// Ends when no event waits or is being told.
    pub(super) async fn all_told(&self) {
        loop {
            let all_told = self.all_told.notified();
            if self.state.lock().callbacks.is_some() {
                return;
            }
            all_told.await;
        }
    }
}
