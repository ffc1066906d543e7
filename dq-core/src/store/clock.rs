//! The store's clock, as estimated between replies.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Timestamp;

/// Two clocks drift apart, so even a tight pairing is dropped at this age.
const PAIRING_LIFETIME: Duration = Duration::from_secs(2);

/// Never runs ahead of the store: a reply's time was read before the reply arrived.
#[derive(Debug, Default)]
pub(crate) struct Clock(Mutex<Option<Pairing>>);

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
        let mut pairing = self.0.lock();
        let old_is_better = pairing.is_some_and(|old| {
            let estimate = old.at(received);
            let clock_stepped_back = estimate > store + (received - sent);
            estimate > store
                && !clock_stepped_back
                && received.saturating_duration_since(old.local) < PAIRING_LIFETIME
        });
        if !old_is_better {
            *pairing = Some(Pairing { store, local: received });
        }
    }

    /// `None` until the store has answered once.
    pub(crate) fn at(&self, local: Instant) -> Option<Timestamp> {
        self.0.lock().map(|pairing| pairing.at(local))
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
}
