//! The store's clock, as estimated between replies.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::store::Timestamp;

/// Two clocks drift apart, so even a tight pairing is dropped at this age.
const PAIRING_LIFETIME: Duration = Duration::from_secs(2);

/// One slow call says little about the next, so no more than this is put down to the way there and back.
const LONGEST_LEAD: Duration = Duration::from_millis(10);

#[derive(Debug, Default)]
pub(crate) struct Clock(Mutex<Option<Bounds>>);

#[derive(Clone, Copy, Debug)]
struct Bounds {
    /// Never runs ahead of the store: a reply's time was read before the reply arrived.
    lower: Pairing,
    /// What the store's clock would read when the quickest recent request, sent at some moment, arrived.
    arrival: Pairing,
}

#[derive(Clone, Copy, Debug)]
struct Pairing {
    store: Timestamp,
    local: Instant,
}

impl Pairing {
    fn at(self, local: Instant) -> Timestamp {
        let elapsed = local.saturating_duration_since(self.local).as_micros();
        self.store + Duration::from_micros(elapsed.try_into().unwrap_or(u64::MAX))
    }
}

impl Clock {
    /// Notes that the store's clock read `store` at some moment between `sent` and `received`.
    pub(crate) fn pair(&self, store: Timestamp, sent: Instant, received: Instant) {
        let mut new =
            Bounds { lower: Pairing { store, local: received }, arrival: Pairing { store, local: sent } };
        let is_recent = |old: Pairing| received.saturating_duration_since(old.local) < PAIRING_LIFETIME;
        let mut bounds = self.0.lock();
        if let Some(Bounds { lower, arrival }) = *bounds {
            let (earliest, latest) = (store, new.arrival.at(received));
            // Outside this range, an old pairing is either looser or from before a step of the store's clock.
            let is_better = |old: Pairing| is_recent(old) && (earliest..=latest).contains(&old.at(received));
            if is_better(lower) {
                new.lower = lower;
            }
            if is_better(arrival) {
                new.arrival = arrival;
            }
        }
        *bounds = Some(new);
    }

    /// `None` until the store has answered once.
    pub(crate) fn at(&self, local: Instant) -> Option<Timestamp> {
        self.0.lock().map(|bounds| bounds.lower.at(local))
    }

    /// How long before this clock shows a time a call can be sent, and still reach the store no sooner than that time.
    pub(crate) fn lead(&self) -> Duration {
        let now = Instant::now();
        let lead = self.0.lock().map(|bounds| bounds.arrival.at(now).since(bounds.lower.at(now)));
        lead.unwrap_or_default().min(LONGEST_LEAD)
    }

    pub(crate) fn now(&self) -> Option<Timestamp> {
        self.at(Instant::now())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_tightest_recent_pairing_until_the_clock_steps() {
        let (clock, start) = (Clock::default(), Instant::now());
        let local = |millis| start + Duration::from_millis(millis);
        let store = Timestamp::from_millis;

        clock.pair(store(5000), local(0), local(1));
        clock.pair(store(5010), local(10), local(90));
        assert_eq!(clock.at(local(100)), Some(store(5099)), "a slow reply must not drag the estimate back");

        clock.pair(store(1000), local(100), local(101));
        assert_eq!(clock.at(local(111)), Some(store(1010)));
        clock.pair(store(9000), local(120), local(121));
        assert_eq!(clock.at(local(131)), Some(store(9010)));

        clock.pair(store(11_900), local(3000), local(3050));
        assert_eq!(clock.at(local(3050)), Some(store(11_900)), "an old pairing gives way");
    }

    #[tokio::test(start_paused = true)]
    async fn the_lead_is_the_quickest_way_there_plus_the_quickest_way_back() {
        let (clock, start) = (Clock::default(), Instant::now());
        let local = |millis| start + Duration::from_millis(millis);
        tokio::time::sleep_until(local(100)).await;
        let lead_after = |sent, read: u64, received| {
            clock.pair(Timestamp::from_millis(5000 + read), local(sent), local(received));
            clock.lead().as_millis()
        };
        assert_eq!(lead_after(0, 20, 40), 10);
        assert_eq!(lead_after(40, 41, 48), 8);
        assert_eq!(lead_after(50, 59, 61), 3);
        assert_eq!(lead_after(70, 80, 90), 3);
    }
}
