//! The built `dq` binary, driven against real servers.

#![cfg(unix)]

mod config;
mod connecting;
mod groups;
mod import;
mod listen;
mod messages;
mod offline;
mod parked;
mod programs;
mod support;
