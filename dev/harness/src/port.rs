//! Loopback ports for servers.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Mutex, PoisonError};

/// A cluster node also listens this far above its port.
const CLUSTER_BUS_OFFSET: u16 = 10_000;

/// A loopback port on which nothing listens, and which this process has not been given before.
///
/// It lies below the range that outgoing connections draw from, so it stays free while its server is down.
pub fn free_port() -> u16 {
    static GIVEN: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut given = GIVEN.lock().unwrap_or_else(PoisonError::into_inner);
    let is_free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
    let mut random = fastrand::Rng::with_seed(entropy());
    std::iter::repeat_with(|| random.u16(12_000..22_000))
        .take(10_000)
        .find(|&port| given.insert(port) && is_free(port) && is_free(port + CLUSTER_BUS_OFFSET))
        .expect("no loopback port is free")
}

/// Differs between calls and between processes, whatever a test has seeded.
pub(crate) fn entropy() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id())
}
