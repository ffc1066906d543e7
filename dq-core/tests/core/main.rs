//! The queue and the worker from outside, on paused time, over the memory store and stores that fail.

mod api;
mod bad_input;
mod balancing;
mod crashes;
mod defaults;
mod errors;
mod logs;
mod lost_leases;
mod lost_replies;
mod marks;
mod odd_stores;
mod outages;
mod pacing;
mod quarantine;
mod rig;
mod scale;
mod scheduling;
mod sending;
mod settling;
mod shapes;
mod shutdown;
mod tampered;
mod test_doubles;
mod time;
mod version_1;
mod working;
