//! Acknowledging in the handler's own transaction.

mod commits;
mod handlers;
mod losses;
mod models;
mod open;
mod rig;
