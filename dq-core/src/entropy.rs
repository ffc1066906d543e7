//! Random numbers, fresh ids and a fixed hash.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use crate::Id;
use crate::store::{Stamp, Timestamp, Token};

const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// A queue's source of chance: SplitMix64, which never repeats a value and can be seeded for a simulation.
#[derive(Debug)]
pub(crate) struct Entropy {
    state: AtomicU64,
    id_counter: AtomicU64,
    seeded: bool,
}

impl Entropy {
    pub(crate) fn new(seed: Option<u64>) -> Self {
        let start = seed.map_or_else(system_seed, mix);
        Self { state: start.into(), id_counter: mix(!start).into(), seeded: seed.is_some() }
    }

    pub(crate) fn next(&self) -> u64 {
        mix(self.state.fetch_add(GOLDEN_GAMMA, Relaxed))
    }

    /// Uniform in `0.0..1.0`.
    pub(crate) fn fraction(&self) -> f64 {
        (self.next() >> 11) as f64 / (1u64 << 53) as f64
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp(self.next())
    }

    pub(crate) fn token(&self) -> Token {
        Token(self.next())
    }

    /// 22 characters: the time, then a counter with a random start. Short, rising ids keep indexes compact.
    pub(crate) fn id(&self) -> Id {
        const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
        let millis = if self.seeded { 0 } else { Timestamp::from(SystemTime::now()).as_millis() };
        let number = u128::from(millis) << 64 | u128::from(self.id_counter.fetch_add(1, Relaxed));
        let text: [u8; 22] =
            std::array::from_fn(|place| DIGITS[(number >> (5 * (21 - place))) as usize & 31]);
        Id::trusted(&String::from_utf8_lossy(&text))
    }
}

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

fn mix(mut z: u64) -> u64 {
    z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_short_and_rising() {
        let entropy = Entropy::new(None);
        let ids: Vec<_> = (0..1000).map(|_| entropy.id()).collect();
        assert!(ids.iter().all(|id| id.as_str().len() == 22));
        assert!(ids.windows(2).all(|pair| pair[0] < pair[1]));
    }

    #[test]
    fn only_a_seed_makes_two_sources_agree() {
        let draw = |seed| (Entropy::new(seed).next(), Entropy::new(seed).id());
        assert_eq!(draw(Some(7)), draw(Some(7)));
        assert_ne!(draw(Some(7)), draw(Some(8)));
        assert_ne!(draw(None), draw(None));
    }

    #[test]
    fn the_stable_hash_is_pinned() {
        assert_eq!(stable_hash(&["node-a", "key"]), 0x6cb_4744_9fd3_e788);
    }
}
