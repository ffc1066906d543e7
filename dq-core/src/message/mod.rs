//! What a message is: its topic, its payload, its model and how far it has come.

mod codec;
mod entry;
mod failure;
mod headers;
mod model;
mod outcome;
mod progress;
mod topic;

pub use codec::{Codec, Json, Raw};
pub use entry::HistoryEntry;
pub(crate) use failure::cut_error;
pub use failure::{Failure, Reason};
pub use headers::Headers;
pub(crate) use model::{Direction, Envelope, Jitter, Model, Segments, Series};
pub use model::{MessageModel, Segment};
pub use outcome::DeliveryOutcome;
pub(crate) use progress::{GivenUp, Progress, Resume, Triggers};
pub(crate) use topic::Decoder;
pub use topic::{AnyTopic, Channel, Topic};
