//! The checker, the simulation, and a short run of real crashes on each server.

mod checker;
mod crashes;
mod simulation;
mod story;
