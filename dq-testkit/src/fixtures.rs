//! Names and times for checks that must not depend on how fast the machine is.

#![allow(clippy::expect_used, reason = "the names are the kit's own")]

use std::fmt::Display;
use std::time::Duration;

use dq_core::store::{Group, Id, NodeId, Timestamp, TopicName};

/// A lease that is live for as long as a check runs.
pub(crate) const HOUR: Duration = Duration::from_hours(1);

/// A lease that a check waits out.
pub(crate) const MOMENT: Duration = Duration::from_millis(1);

/// `millis` after a time in 2001.
pub(crate) const fn past(millis: u64) -> Timestamp {
    Timestamp::from_millis(1_000_000_000_000 + millis)
}

/// `millis` after a time in 2223.
pub(crate) const fn future(millis: u64) -> Timestamp {
    Timestamp::from_millis(8_000_000_000_000 + millis)
}

pub(crate) fn id(name: impl Display) -> Id {
    Id::new(name).expect("a valid id")
}

pub(crate) fn group(name: &str) -> Group {
    Group::new(name).expect("a valid group")
}

pub(crate) fn node(name: &str) -> NodeId {
    NodeId::new(name).expect("a valid node id")
}

pub(crate) fn topic(name: &str) -> TopicName {
    TopicName::stored(name).expect("a valid topic")
}
