//! Checking order and rates, from what all workers noted.

use std::collections::HashMap;

use dq_core::Id;

use crate::protocol::Span;

/// How each message of an ordered group followed the one before it.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Order {
    /// Messages that started after one that they should have preceded.
    pub out_of_order: usize,
    /// Messages that started before the one before them had ended.
    pub overlaps: usize,
    /// From one handler's end to the start of the next, in milliseconds, sorted.
    pub gaps: Vec<f32>,
}

impl Order {
    /// Equal due times are in the order of their numbers only if one producer sent them all.
    pub(crate) fn of(mut spans: Vec<Span>, groups: usize, has_one_producer: bool) -> Self {
        spans.sort_by(|a, b| (a.id % groups).cmp(&(b.id % groups)).then(a.start.total_cmp(&b.start)));
        let place = |span: &Span| (span.due, if has_one_producer { span.id } else { 0 });
        let mut order = Self::default();
        for (before, next) in spans.iter().zip(spans.iter().skip(1)) {
            if before.id % groups == next.id % groups {
                order.out_of_order += usize::from(place(next) < place(before));
                order.overlaps += usize::from(next.start < before.end);
                order.gaps.push((next.start - before.end) as f32);
            }
        }
        order.gaps.sort_by(f32::total_cmp);
        order
    }
}

/// How claims compare with a rate.
#[derive(Debug, PartialEq)]
pub(crate) struct Pace {
    /// From the first claim to the last.
    pub secs: f64,
    /// The most by which the claims in any span exceed the rate times that span.
    pub largest_burst: f64,
}

impl Pace {
    /// Only a message's first claim counts, since a hand-off makes a second.
    pub(crate) fn of(claims: impl Iterator<Item = (Id, u64)>, per_second: u32) -> Self {
        let mut firsts = HashMap::new();
        for (id, time) in claims {
            firsts.entry(id).and_modify(|first: &mut u64| *first = time.min(*first)).or_insert(time);
        }
        let mut times: Vec<_> = firsts.into_values().collect();
        times.sort_unstable();
        // A bucket that each claim adds one to and that empties at the rate, in millionths so that it is exact.
        let (mut level, mut highest, mut previous) = (0_u64, 0, 0);
        for &time in &times {
            level = level.saturating_sub((time - previous).saturating_mul(per_second.into())) + 1_000_000;
            (highest, previous) = (highest.max(level), time);
        }
        let micros = previous - times.first().unwrap_or(&0);
        Self { secs: micros as f64 / 1e6, largest_burst: highest as f64 / 1e6 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spans(all: &[(usize, u64, f64, f64)]) -> Vec<Span> {
        all.iter().map(|&(id, due, start, end)| Span { id, due, start, end }).collect()
    }

    #[test]
    fn gaps_are_within_a_group() {
        let spans = spans(&[(2, 0, 4.0, 5.0), (1, 0, 0.5, 2.0), (0, 0, 0.0, 1.0), (3, 0, 2.5, 9.0)]);
        assert_eq!(Order::of(spans, 2, true), Order { out_of_order: 0, overlaps: 0, gaps: vec![0.5, 3.0] });
    }

    #[test]
    fn a_swap_and_an_overlap_are_found() {
        let tied = spans(&[(1, 7, 0.0, 1.0), (0, 7, 2.0, 3.0)]);
        assert_eq!([true, false].map(|one| Order::of(tied.clone(), 1, one).out_of_order), [1, 0]);
        assert_eq!(Order::of(spans(&[(0, 8, 0.0, 1.0), (1, 7, 2.0, 3.0)]), 1, false).out_of_order, 1);
        assert_eq!(Order::of(spans(&[(0, 7, 0.0, 2.0), (1, 7, 1.0, 3.0)]), 1, true).overlaps, 1);
    }

    #[test]
    fn a_burst_is_found_in_any_span_and_a_hand_off_counts_once() {
        let pace = |claims: &[(u8, u64)]| {
            Pace::of(claims.iter().map(|&(id, ms)| (Id::new(id).unwrap(), (9000 + ms) * 1000)), 5)
        };
        assert_eq!(pace(&[(0, 0), (1, 201), (1, 200), (2, 400)]), Pace { secs: 0.4, largest_burst: 1.0 });
        assert_eq!(pace(&[(0, 0), (1, 5000), (2, 5100), (3, 5200)]), Pace { secs: 5.2, largest_burst: 2.0 });
    }
}
