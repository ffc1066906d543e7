//! What a handler's author sees.

mod ack;
mod delivery;
mod erased;
mod mark;
mod meta;
mod outcome;
mod route;

pub(crate) use self::ack::Used;
pub use self::ack::{Ack, AckProbe, Acked};
pub use self::delivery::Delivery;
pub(crate) use self::erased::{Erased, FinalHandler, Handlers, Started};
pub use self::mark::ResultExt;
pub(crate) use self::mark::{describe, ending_of};
pub use self::meta::Meta;
pub(crate) use self::meta::{LeaseWatch, Origin};
pub use self::outcome::{HandlerResult, Outcome};
pub use self::route::{HandlerRoute, ListenerRoute, Route};
