//! The builder methods that routes and workers share. Each builder has a `settings_mut` for them to write to.

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {
        $(
            $(#[$doc])*
            pub fn $name(mut self, $name: $type) -> Self {
                self.settings_mut().$name = Some($name.into());
                self
            }
        )*
    };
}

/// What applies to handlers and to listeners.
macro_rules! route_setters {
    () => {
        $crate::settings::setters! {
            /// How many messages of a route run at once, or how many batches. The default is 32.
            concurrency: usize,
            /// How long a handler may run before it is dropped and counted as failed. The default, zero, is for ever.
            timeout: std::time::Duration,
            /// How long a message stays with a worker that has gone silent. It is extended while the handler runs,
            /// so it bounds the delay after a crash, not the handler. The default is 30 s.
            lease: std::time::Duration,
            /// The most deliveries of one message, segment or occurrence, crashed ones included. The default is 20,
            /// or `1 + retries + renewals` if that is more, of which at most 20 may crash.
            max_deliveries: u32,
            /// How long after its planned time a message may still start, as if it had been
            /// [sent with that](crate::SendBuilder::expires_after). The default, zero, is for ever.
            expires_after: std::time::Duration,
            /// What becomes of a message that has expired. The default is the final handler, and then to park it.
            expired: $crate::Expired,
            /// How often a message that cannot be decoded is offered again, in case a newer instance can. The
            /// default is 30 s.
            undecodable_every: std::time::Duration,
            /// How long until a message that cannot be decoded is parked. The default is 15 min.
            undecodable_for: std::time::Duration,
            /// How long the topic keeps a [history](crate::Queue::history) of ended attempts. It is declared to the
            /// store, and holds for all workers until another declares something else. Zero turns it off.
            history: std::time::Duration,
            /// The most entries that [`history`](Self::history) keeps. The default is 1,000,000, and 0 turns it off.
            history_limit: u64,
        }
    };
}

/// What applies to handlers alone.
macro_rules! handler_setters {
    () => {
        $crate::settings::setters! {
            /// How often a failed message is tried again. The default is 3.
            retries: u32,
            /// The delay before a retry: a `Duration` or a [`Backoff`](crate::Backoff). The default is 3 s.
            retry_after: impl Into<$crate::Backoff>,
            /// How often a handler may answer [`Outcome::renew`](crate::Outcome::renew). The default is 3.
            renewals: u32,
            /// The delay of [`Outcome::renew`](crate::Outcome::renew). The default is 30 s.
            renew_after: std::time::Duration,
            /// What becomes of a message whose manual [`Ack`](crate::Ack) was not used. The default is to park it.
            unacked: $crate::Unacked,
            /// Whether segments get retries and renewals, which later segments then wait for. By default they don't.
            retry_segments: bool,
        }
    };
}

pub(crate) use {handler_setters, route_setters, setters};
