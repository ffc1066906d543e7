//! The checker, the simulation, and a short run of real crashes on each server.

mod batches;
mod checker;
mod crashes;
mod debounce;
mod expiry;
mod simulation;
mod story;
mod triggers;
