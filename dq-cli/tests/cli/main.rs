//! The built `dq` binary, driven against real servers.

#![cfg(unix)]

mod broadcasts;
mod config;
mod connecting;
mod expiry;
mod groups;
mod import;
mod listen;
mod messages;
mod offline;
mod parked;
mod programs;
mod series;
mod support;
