//! Seeds, a small random generator and a fixed hash.

use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;

pub(crate) const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// A seed from the operating system, by way of the standard library's hash keys.
pub(crate) fn system_seed() -> u64 {
    RandomState::new().hash_one(SystemTime::now())
}

/// Steps a SplitMix64 generator that has a single owner.
pub(crate) fn step(state: &mut u64) -> u64 {
    *state = state.wrapping_add(GOLDEN_GAMMA);
    mix(*state)
}

/// 64-bit FNV-1a of the parts, each followed by a zero byte, then the SplitMix64 finaliser.
///
/// Nodes of different releases must agree on it, so it can never change.
pub(crate) fn stable_hash(parts: &[&str]) -> u64 {
    let bytes = parts.iter().flat_map(|part| part.bytes().chain([0]));
    mix(bytes
        .fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)))
}

pub(crate) fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stable_hash_is_pinned() {
        assert_eq!(stable_hash(&["node-a", "key"]), 0x6cb_4744_9fd3_e788);
    }
}
