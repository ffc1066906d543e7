//! Which fault comes next.

use std::collections::VecDeque;

use fastrand::Rng;

/// The faults planned for one kind of call, or for hints.
pub(super) struct Plan<F> {
    /// Each fault with how many times it has yet to strike.
    script: VecDeque<(F, usize)>,
    rates: Vec<(F, f64)>,
}

impl<F> Default for Plan<F> {
    fn default() -> Self {
        Self { script: VecDeque::new(), rates: Vec::new() }
    }
}

impl<F: Copy + PartialEq> Plan<F> {
    pub(super) fn script(&mut self, fault: F, times: usize) {
        if times > 0 {
            self.script.push_back((fault, times));
        }
    }

    pub(super) fn set_rate(&mut self, fault: F, rate: f64) {
        self.rates.retain(|&(other, _)| other != fault);
        if rate > 0.0 {
            self.rates.push((fault, rate));
        }
    }

    pub(super) fn draw(&mut self, random: &mut Rng) -> Option<F> {
        if let Some((fault, times)) = self.script.pop_front() {
            if times > 1 {
                self.script.push_front((fault, times - 1));
            }
            return Some(fault);
        }
        // One draw for all, so that each fault strikes at its own rate whatever was set before it.
        let mut roll = if self.rates.is_empty() { return None } else { random.f64() };
        self.rates.iter().find_map(|&(fault, rate)| {
            roll -= rate;
            (roll < 0.0).then_some(fault)
        })
    }
}
