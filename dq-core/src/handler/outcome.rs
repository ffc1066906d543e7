//! What a handler answers.

use std::time::Duration;

use crate::Final;
use crate::policy::Ending;
use crate::store::Throttle;

/// What a handler returns. Any error is a failure, and [`ResultExt`](crate::ResultExt) can say which kind.
pub type HandlerResult<O = Outcome> = anyhow::Result<O>;

/// Only [`HandlerResult`] has this. It is a bound so that the compiler explains any other return type.
#[diagnostic::on_unimplemented(
    message = "a handler must return `HandlerResult`, and this one returns `{Self}`",
    label = "its error must be `anyhow::Error`",
    note = "declare it as `-> HandlerResult<()>` and end it with `Ok(())`; `?` converts other errors, such as sqlx's",
    note = "to use a function as it is, wrap it: `|delivery| async move {{ Ok(function(delivery).await?) }}`"
)]
pub trait IsHandlerResult {}

#[diagnostic::do_not_recommend]
impl<O> IsHandlerResult for HandlerResult<O> {}

/// What a handler that did not fail wants for its message. `()` converts to [`done`](Self::done).
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "it has no effect unless the handler returns it"]
pub struct Outcome(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Done,
    Finish,
    Renew(Option<Duration>),
    HandBack,
    Throttle(Throttle),
    // These carry the results of other kinds of handler through middleware.
    Unacked,
    Final(Final),
    OneEach,
}

impl Outcome {
    /// Acknowledges this delivery. Later segments and occurrences still come.
    pub const fn done() -> Self {
        Self(Kind::Done)
    }

    /// Acknowledges this delivery, and drops any later segments and occurrences.
    pub const fn finish() -> Self {
        Self(Kind::Finish)
    }

    /// Not ready yet: deliver it again after the route's `renew_after`. This uses a renewal, not a retry.
    pub const fn renew() -> Self {
        Self(Kind::Renew(None))
    }

    /// As [`renew`](Self::renew), after `delay`.
    pub const fn renew_after(delay: Duration) -> Self {
        Self(Kind::Renew(Some(delay)))
    }

    /// Stopped early because of [`Meta::interrupted`](crate::Meta::interrupted): the message is due again at once, in
    /// its old place, with nothing counted. With no interruption this is [`renew`](Self::renew), so it cannot spin.
    ///
    /// ```
    /// use dq_core::{Delivery, HandlerResult, Meta, Outcome};
    ///
    /// async fn export(report: Delivery<u64>) -> HandlerResult {
    ///     tokio::select! {
    ///         () = write_report(*report) => Ok(Outcome::done()),
    ///         () = report.meta().interrupted() => Ok(Outcome::hand_back()),
    ///     }
    /// }
    /// # async fn write_report(_: u64) { std::future::pending().await }
    ///
    /// # #[tokio::main(flavor = "current_thread")] async fn main() -> anyhow::Result<()> {
    /// let during_a_shutdown = Delivery::with_meta(17, Meta::new("reports", 17).with_interruption());
    /// assert_eq!(export(during_a_shutdown).await?, Outcome::hand_back());
    /// # Ok(()) }
    /// ```
    pub const fn hand_back() -> Self {
        Self(Kind::HandBack)
    }

    /// The other side asked for a pause, as with `Retry-After`: no worker starts a message of this group for `delay`.
    ///
    /// The message keeps its place, and uses no retry or renewal, only one of `max_deliveries`. Of two throttles the
    /// later end holds, and [`Queue::resume_group`](crate::Queue::resume_group) lifts it. A message without a group is
    /// delayed alone.
    pub const fn throttle_group(delay: Duration) -> Self {
        Self(Kind::Throttle(Throttle::Group(delay)))
    }

    /// As [`throttle_group`](Self::throttle_group), for the whole topic. [`Queue::resume`](crate::Queue::resume) lifts it.
    ///
    /// On a store without groups it delays this message alone, and logs an error.
    pub const fn throttle_topic(delay: Duration) -> Self {
        Self(Kind::Throttle(Throttle::Topic(delay)))
    }

    /// A manual handler succeeded without using its `Ack`.
    pub(crate) const UNACKED: Self = Self(Kind::Unacked);

    /// A batch handler gave one result for each message.
    pub(crate) const ONE_EACH: Self = Self(Kind::OneEach);

    pub(crate) fn of_final(answer: Final) -> Self {
        Self(Kind::Final(answer))
    }

    /// Whatever middleware puts in the place of a final handler's answer parks the message.
    pub(crate) fn as_final(&self) -> Final {
        if let Kind::Final(answer) = self.0 { answer } else { Final::Park }
    }

    pub(crate) fn ending(&self) -> Ending {
        match self.0 {
            Kind::Done => Ending::Done,
            Kind::Finish => Ending::Finish,
            Kind::Renew(delay) => Ending::Renew(delay),
            Kind::HandBack => Ending::HandedBack,
            Kind::Throttle(throttle) => Ending::Throttled(throttle),
            Kind::Unacked => Ending::Unacked,
            Kind::Final(_) | Kind::OneEach => {
                Ending::failed("middleware answered with another handler's result".into())
            }
        }
    }
}

impl From<()> for Outcome {
    fn from((): ()) -> Self {
        Self::done()
    }
}
