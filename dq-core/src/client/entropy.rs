//! Random numbers and fresh ids.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use crate::Id;
use crate::hash::{GOLDEN_GAMMA, mix, system_seed};
use crate::store::{Stamp, Timestamp, Token};

/// A queue's random generator: SplitMix64, which never repeats a value and can be seeded for a simulation.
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
}
