//! Histories written out step by step, about one id. Times are in milliseconds.

use std::time::Duration;

use dq_core::Unacked;
use dq_torture::check::{Rule, check};
use dq_torture::history::*;

pub(crate) const WORKER: ProcessId = 1;

pub(crate) struct Story {
    pub history: History,
    /// What the next run is told.
    pub next: Start,
    now: Micros,
    revision: u32,
}

impl Story {
    /// Message 1 is sent at 0, to be due at 100. Leases last 1,000, and there is one retry, after 50.
    pub(crate) fn sent(model: Model) -> Self {
        Self::begun_by(Call::Send { message: 1, delay: 100_000, model, if_absent: false })
    }

    pub(crate) fn begun_by(call: Call) -> Self {
        Self::empty().call(call, Answer::Created)
    }

    pub(crate) fn empty() -> Self {
        let (second, wait) = (Duration::from_secs(1), Duration::from_millis(50));
        let setup = Setup {
            lease: second,
            timeout: None,
            retries: 1,
            retry_after: wait,
            renewals: 1,
            renew_after: wait,
            max_deliveries: 20,
            retry_segments: false,
            unacked: Unacked::Park,
            heartbeat: second,
            store_timeout: second,
            has_final_handler: false,
            linger: second,
            sees_every_claim: true,
            commits_may_hang: false,
        };
        let next = Start { hold: 0, role: Role::Handler, due: 0, planned: 0, attempt: 1, segment: None };
        Self { history: History { setup, entries: Vec::new() }, next, now: 0, revision: 0 }
    }

    pub(crate) fn at(self, millis: u64) -> Self {
        Self { now: millis * 1000, ..self }
    }

    pub(crate) fn by(mut self, process: ProcessId, event: Event) -> Self {
        self.history.entries.push(Entry { at: self.now, process, event });
        self
    }

    pub(crate) fn call(self, call: Call, answer: Answer) -> Self {
        self.call_by(0, call, answer)
    }

    pub(crate) fn call_by(self, process: ProcessId, call: Call, answer: Answer) -> Self {
        let began = self.now;
        self.by(process, Event::Called { began, topic: Topic::Jobs, id: "a".into(), call, answer })
    }

    pub(crate) fn fault(self, process: ProcessId) -> Self {
        let now = self.now;
        self.by(process, Event::Fault { kind: FaultKind::Stall, from: now, until: now })
    }

    pub(crate) fn step(mut self, segment: Option<usize>, planned: u64) -> Self {
        (self.next.segment, self.next.planned) = (segment, planned * 1000);
        self
    }

    pub(crate) fn attempt(mut self, attempt: u32) -> Self {
        self.next.attempt = attempt;
        self
    }

    /// Claims the record, and starts its handler.
    pub(crate) fn start(mut self) -> Self {
        self.next.hold += 1;
        let (start, now, revision) = (self.next.clone(), self.now, self.revision);
        let claim = Claim {
            hold: start.hold,
            now,
            topic: Topic::Jobs,
            id: "a".into(),
            message: 1,
            stamp: 1,
            revision,
        };
        self.by(WORKER, Event::Claimed(claim)).by(WORKER, Event::Started(start))
    }

    pub(crate) fn end(self, ending: Ending) -> Self {
        let (hold, role) = (self.next.hold, self.next.role);
        self.by(WORKER, Event::Ended { hold, role, ending })
    }

    pub(crate) fn settle(mut self, hold: HoldId, action: Action, park: Option<&str>) -> Self {
        self.revision += 1;
        let settling = Event::Settling { hold, action, park: park.map(Into::into) };
        self.by(WORKER, settling).by(WORKER, Event::Settled { hold, applied: true })
    }

    pub(crate) fn run(self, ending: Ending, action: Action) -> Self {
        let hold = self.next.hold + 1;
        self.start().end(ending).settle(hold, action, None)
    }

    pub(crate) fn done(self) -> Self {
        self.run(Ending::Done, Action::Remove)
    }

    pub(crate) fn left(self, id: &str, parked: bool) -> Self {
        self.by(0, Event::Left { topic: Topic::Jobs, id: id.into(), parked })
    }

    #[track_caller]
    pub(crate) fn breaks(self, rule: Rule) {
        let violations = check(&self.history).violations;
        assert!(matches!(&violations[..], [only] if only.rule == rule), "{violations:?}");
    }

    #[track_caller]
    pub(crate) fn is_fine(&self) {
        assert_eq!(check(&self.history).violations, []);
    }
}
