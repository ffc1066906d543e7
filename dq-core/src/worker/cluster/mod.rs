//! The other nodes of a topic: knowing who they are, and passing messages to them.
//!
//! Each part takes jobs, sends some elsewhere, and gives back those that are to run here.

mod everywhere;
mod hand_off;
mod membership;
mod sampler;

pub(super) use self::everywhere::Broadcaster;
pub(super) use self::hand_off::Placer;
pub(super) use self::membership::{Membership, OLDEST_VIEW, Presence};
pub(super) use self::sampler::Sampler;
