//! A scheduler that takes messages on time by day, and lets those of the night wait for the morning.
//!
//! ```text
//! cargo run --example custom_scheduler
//! ```

use std::ops::Range;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Context;
use dq_memory::{Delivery, MemoryStore, PollState, Queue, Scheduler, Topic, Wake};
use tokio::sync::mpsc;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// Takes messages only within these hours, in UTC.
struct OpeningHours(Range<u64>);

impl Scheduler for OpeningHours {
    fn next_poll(&mut self, state: &PollState) -> Wake {
        let Some(due) = state.earliest_due() else { return Wake::idle() };
        let wanted = due.max(state.now());
        let seconds = wanted.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let (day, hour) = (seconds / DAY, seconds % DAY / HOUR);
        if self.0.contains(&hour) {
            Wake::at(wanted)
        } else {
            Wake::at(time(if hour < self.0.start { day } else { day + 1 }, self.0.start))
        }
    }
}

fn time(day: u64, hour: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(day * DAY + hour * HOUR)
}

const TEXTS: Topic<String> = Topic::new("texts");

/// Starts two seconds before opening time, and gives how long after it each text went out.
async fn run() -> anyhow::Result<Vec<Duration>> {
    let opening = time(20_000, 8);
    let queue = Queue::new(MemoryStore::starting_at(opening - Duration::from_secs(2)));
    let (sent, mut times) = mpsc::unbounded_channel();
    let send_text = move |text: Delivery<String>| async move {
        let since_opening = text.meta().started().duration_since(opening)?;
        println!("08:00:{:06.3}  sent the text that was {}", since_opening.as_secs_f64(), *text);
        Ok(sent.send(since_opening)?)
    };
    let worker = queue.worker().route(TEXTS.handle(send_text).scheduler(OpeningHours(8..21))).start().await?;

    queue.send(&TEXTS, &"due at 07:59:58".into()).await?;
    queue.send(&TEXTS, &"due at 08:00:01".into()).at(opening + Duration::from_secs(1)).await?;
    println!("07:59:58.000  queued two texts");

    let times = [times.recv().await, times.recv().await];
    worker.shutdown().await;
    times.into_iter().collect::<Option<_>>().context("the worker has stopped")
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    run().await?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_wakes_within_opening_hours_only_and_needs_no_store() {
        let wake = |now, due| OpeningHours(8..21).next_poll(&PollState::new(now).with_earliest_due(due));

        assert_eq!(wake(time(5, 9), time(5, 12)), Wake::at(time(5, 12)));
        assert_eq!(wake(time(5, 1), time(5, 2)), Wake::at(time(5, 8)));
        assert_eq!(wake(time(5, 9), time(5, 21)), Wake::at(time(6, 8)));
        assert_eq!(wake(time(5, 22), time(5, 12)), Wake::at(time(6, 8)), "a backlog stops at closing time");
        assert_eq!(OpeningHours(8..21).next_poll(&PollState::new(time(5, 9))), Wake::idle());
    }

    #[tokio::test(start_paused = true)]
    async fn a_worker_follows_it() -> anyhow::Result<()> {
        let times = tokio::time::timeout(Duration::from_mins(1), run()).await??;
        assert_eq!(times, [Duration::ZERO, Duration::from_secs(1)]);
        Ok(())
    }
}
