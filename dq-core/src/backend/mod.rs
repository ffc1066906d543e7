//! Parts that a backend can build on. A [`Store`](crate::Store) needs none of them.

mod delays;

pub use self::delays::Delays;
