//! Parts that a backend can build on. A [`Store`](crate::Store) needs none of them.

mod delays;
mod watchers;

pub use self::delays::Delays;
pub use self::watchers::Watchers;
