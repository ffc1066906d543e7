//! The last stage: keeping a message's lease, and telling the store what became of it.
//!
//! A [`Job`] owns a claimed message and ends in one settlement. [`Leases`] extends its lease until then.

mod job;
mod lease;
mod results;
mod series;

pub(super) use self::job::{Claimed, Job, Settler};
pub(super) use self::lease::Leases;
pub(super) use self::series::RedefinedSeries;
