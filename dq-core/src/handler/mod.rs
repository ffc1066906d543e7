//! What a handler's author sees.

mod ack;
mod batch;
mod delivery;
mod erased;
mod event;
mod mark;
mod meta;
mod middleware;
mod outcome;
mod route;
mod transaction;

pub(crate) use self::ack::Used;
pub use self::ack::{Ack, AckProbe, Acked};
pub use self::batch::BatchOutcome;
pub(crate) use self::batch::{BatchHandler, Results};
pub use self::delivery::Delivery;
pub(crate) use self::erased::{Erased, FinalHandler, Handlers, Listener, Started};
pub use self::event::Event;
pub use self::mark::ResultExt;
pub(crate) use self::mark::{describe, ending_of};
pub use self::meta::Meta;
pub(crate) use self::meta::{LeaseWatch, Origin};
pub(crate) use self::middleware::{Call, Middleware, catch_panic};
pub use self::middleware::{Next, Panicked, TimedOut};
pub use self::outcome::{HandlerResult, Outcome};
pub use self::route::{HandlerRoute, ListenerRoute, Route};
pub use self::transaction::AckBuilder;
pub(crate) use self::transaction::{AckEnd, Holding};
