//! A sleep that ends closer to its deadline than tokio's, which rounds up to a millisecond twice.

use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep_until};

/// tokio's timer is at most about this late on an idle runtime.
const LAST_STRETCH: Duration = Duration::from_millis(3);

type Alarm = (std::time::Instant, oneshot::Sender<()>);

/// Sleeps on tokio's clock, then lets a thread time the last stretch. It never ends early.
pub(super) async fn sleep_finely_until(deadline: Instant) {
    if let Some(coarse) = deadline.checked_sub(LAST_STRETCH).filter(|&coarse| coarse > Instant::now()) {
        sleep_until(coarse).await;
    }
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() {
        return;
    }
    let (ring, rung) = oneshot::channel();
    // Without the thread, or on paused time, tokio's timer does the job.
    if alarms().send((std::time::Instant::now() + left, ring)).is_ok() {
        let _ = tokio::time::timeout_at(deadline, rung).await;
    }
    if Instant::now() < deadline {
        sleep_until(deadline).await;
    }
}

/// One thread serves every worker of the process.
fn alarms() -> &'static mpsc::Sender<Alarm> {
    static ALARMS: OnceLock<mpsc::Sender<Alarm>> = OnceLock::new();
    ALARMS.get_or_init(|| {
        let (sender, receiver) = mpsc::channel();
        let _ = std::thread::Builder::new().name("dq-timer".into()).spawn(move || ring_alarms(&receiver));
        sender
    })
}

fn ring_alarms(requests: &mpsc::Receiver<Alarm>) {
    // Only alarms of the next few milliseconds are ever here, so a list will do.
    let mut alarms: Vec<Alarm> = Vec::new();
    loop {
        let now = std::time::Instant::now();
        for (_, ring) in alarms.extract_if(.., |(time, ring)| *time <= now || ring.is_closed()) {
            let _ = ring.send(());
        }
        let wait = alarms.iter().map(|(time, _)| *time - now).min().unwrap_or(Duration::MAX);
        match requests.recv_timeout(wait) {
            Ok(alarm) => alarms.push(alarm),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn never_ends_early() {
        for micros in [0, 1, 300, 2_900, 3_100, 7_500] {
            let deadline = Instant::now() + Duration::from_micros(micros);
            sleep_finely_until(deadline).await;
            assert!(Instant::now() >= deadline);
        }
    }

    #[tokio::test]
    async fn never_ends_early_on_real_time() {
        never_ends_early().await;
    }

    #[tokio::test(start_paused = true)]
    async fn never_ends_early_on_paused_time() {
        never_ends_early().await;
    }
}
