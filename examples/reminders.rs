//! A clinic reminds its patients a day and an hour before each appointment, and writes a report every night.
//! Its test runs a month of that on the memory store and paused time.
//!
//! ```text
//! cargo run --example reminders [-- STORE_URL]
//! cargo test --example reminders -- --nocapture
//! ```

use std::time::{Duration, SystemTime};

use anyhow::Context;
use dq_memory::{Delivery, HandlerResult, Queue, Topic, Worker};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::{self, UnboundedSender};

#[derive(Serialize, Deserialize)]
struct Appointment {
    id: u32,
    start: SystemTime,
}

const REMIND: Topic<Appointment> = Topic::new("appointments.remind");
const REPORT: Topic<()> = Topic::new("appointments.report");
const LEADS: [Duration; 2] = [Duration::from_hours(24), Duration::from_hours(1)];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mail {
    Reminder { appointment: u32, hours_left: u64 },
    Report,
}

/// Stands for a mail server. It takes each mail with the time of its sending.
type Outbox = UnboundedSender<(SystemTime, Mail)>;

struct Clinic {
    queue: Queue,
    worker: Worker,
}

impl Clinic {
    async fn open(queue: Queue, outbox: Outbox) -> anyhow::Result<Self> {
        // Every instance may do this at every start: there is one series, whoever registers it.
        queue.repeat(&REPORT, "nightly", "0 3 * * *".parse()?, &()).await?;

        let for_reports = outbox.clone();
        let reminders = REMIND.handle(move |appointment| remind(appointment, outbox)).retry_segments(true);
        let reports = REPORT.handle(move |night| report(night, for_reports));
        let worker = queue.worker().route(reminders).route(reports).start().await?;
        Ok(Self { queue, worker })
    }

    /// Also moves an appointment, since its id replaces the old reminders. Leads that are past are skipped.
    async fn book(&self, appointment: Appointment) -> anyhow::Result<()> {
        self.queue
            .send(&REMIND, &appointment)
            .id(appointment.id)
            .segments_before(appointment.start, LEADS)
            .await?;
        Ok(())
    }

    async fn cancel(&self, appointment: u32) -> anyhow::Result<()> {
        self.queue.cancel(&REMIND, appointment).await?;
        Ok(())
    }
}

async fn remind(appointment: Delivery<Appointment>, outbox: Outbox) -> HandlerResult<()> {
    let now = appointment.meta().started();
    // Segments run even when they are overdue, as after an outage.
    if now >= appointment.start {
        return Ok(());
    }
    let lead = appointment.meta().segment().context("a reminder has segments")?.offset;
    Ok(outbox
        .send((now, Mail::Reminder { appointment: appointment.id, hours_left: lead.as_secs() / 3600 }))?)
}

async fn report(night: Delivery<()>, outbox: Outbox) -> HandlerResult<()> {
    Ok(outbox.send((night.meta().started(), Mail::Report))?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (outbox, mut sent) = mpsc::unbounded_channel();
    let clinic = Clinic::open(dq_examples::queue_from_arguments().await?, outbox).await?;

    let start = clinic.queue.now().await? + Duration::from_hours(1) + Duration::from_secs(2);
    clinic.book(Appointment { id: 1, start }).await?;
    clinic.book(Appointment { id: 2, start }).await?;
    clinic.cancel(2).await?;
    println!("two appointments start in an hour and two seconds, and the second is cancelled");

    println!("{:?}", sent.recv().await.context("the worker has stopped")?.1);
    clinic.worker.shutdown().await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_month_of_reminders_and_reports() -> anyhow::Result<()> {
    let began = std::time::Instant::now();
    let midnight = SystemTime::UNIX_EPOCH + Duration::from_hours(24 * 20_000);
    let at = |day: u32, hour: u64| midnight + Duration::from_hours(24 * u64::from(day) + hour);
    let (outbox, mut sent) = mpsc::unbounded_channel();
    let clinic = Clinic::open(Queue::new(dq_memory::MemoryStore::starting_at(midnight)), outbox).await?;

    for day in 0..30 {
        clinic.book(Appointment { id: day, start: at(day, 10) }).await?;
    }
    clinic.cancel(7).await?;
    clinic.book(Appointment { id: 9, start: at(20, 15) }).await?;
    tokio::time::sleep(Duration::from_hours(30 * 24)).await;
    clinic.worker.shutdown().await;

    let mut expected = Vec::from_iter((0..30).map(|day| (at(day, 3), Mail::Report)));
    for appointment in (0..30).filter(|&id| id != 7) {
        let start = if appointment == 9 { at(20, 15) } else { at(appointment, 10) };
        for hours_left in [24, 1] {
            expected
                .push((start - Duration::from_hours(hours_left), Mail::Reminder { appointment, hours_left }));
        }
    }
    // The first appointment was booked less than a day ahead.
    expected.retain(|(time, _)| *time > midnight);
    expected.sort();
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| sent.try_recv().ok())), expected);
    println!("30 days and {} mails took {:.1?}", expected.len(), began.elapsed());
    Ok(())
}
