//! What a message is: its topic, its payload, its model and how far it has come.

mod codec;
mod failure;
mod headers;
mod model;
mod progress;
mod topic;

pub use codec::{Codec, Json, Raw};
pub(crate) use failure::cut_error;
pub use failure::{Failure, Reason};
pub use headers::Headers;
pub use model::Segment;
pub(crate) use model::{Direction, Envelope, Jitter, Model, Segments, Series};
pub(crate) use progress::{GivenUp, Progress, Resume, Triggers};
pub(crate) use topic::Decoder;
pub use topic::{AnyTopic, Channel, Topic};
