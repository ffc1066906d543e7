use super::*;
use crate::Ticker;

const fn time(millis: u64) -> Timestamp {
    Timestamp::from_millis(1_000_000 + millis)
}

const fn claim(limit: usize) -> Plan {
    Plan::Claim { scope: Scope::All, limit, in_limited_round: false }
}

const fn claim_in_round(limit: usize) -> Plan {
    Plan::Claim { scope: Scope::All, limit, in_limited_round: true }
}

const COLLECT: Plan = Plan::Claim { scope: Scope::Assigned, limit: MAX_BATCH, in_limited_round: false };

/// A planner whose times are milliseconds from its start, on both clocks.
struct Rig {
    planner: Planner,
    start: Instant,
}

impl Rig {
    fn new(scheduler: impl Scheduler, concurrency: usize) -> Self {
        let topic = TopicName::trusted("t");
        let overlap = Overlap::new(concurrency, true);
        let config = PlannerConfig { topic, overlap, batch_limit: None, knows_every_due_time: false };
        let start = Instant::now();
        Self { planner: Planner::new(Box::new(scheduler), config, start), start }
    }

    fn precise() -> Self {
        Self::new(Precise::default(), 32)
    }

    fn local(&self, millis: u64) -> Instant {
        self.start + Duration::from_millis(millis)
    }

    fn situation(&self, now: u64) -> Situation {
        let (now, store_now) = (self.local(now), time(now));
        Situation { now, store_now, lead: Duration::ZERO, free_slots: 1, is_round_running: false }
    }

    fn plan(&mut self, now: u64) -> Plan {
        self.planner.plan(&self.situation(now))
    }

    fn exactly(&self, at: u64) -> Plan {
        Plan::WaitUntil { at: self.local(at), is_exact: true }
    }

    /// How long the plan at `now` waits, in milliseconds.
    fn wait(&mut self, now: u64) -> u128 {
        match self.plan(now) {
            Plan::WaitUntil { at, .. } => (at - self.local(now)).as_millis(),
            Plan::Claim { .. } => 0,
            Plan::Wait => u128::MAX,
        }
    }

    fn hint(&mut self, due: u64) {
        self.planner.hear(News::due_at(time(due)));
    }

    fn send_unless_sent(&mut self, now: u64) {
        if self.planner.in_flight.is_empty() {
            self.planner.sent(time(now));
        }
    }

    fn fail(&mut self, now: u64) {
        self.send_unless_sent(now);
        self.planner.failed(self.local(now), time(now), Scope::All);
    }

    fn collect(&mut self, is_full: bool) {
        self.send_unless_sent(0);
        self.planner.collected(is_full);
    }

    /// Answers a claim at `now`, whose messages were due when expected.
    fn answer(&mut self, now: u64, taken: usize, next: Option<u64>, report: ClaimReport) {
        let oldest = self.planner.earliest_due.filter(|_| taken > 0);
        let report = ClaimReport { now: time(now), next: next.map(time), taken, oldest, ..report };
        self.send_unless_sent(now);
        self.planner.claimed(self.local(now), Mark { due: time(now), tiebreak: 7 }, &report);
    }

    fn claimed(&mut self, now: u64, taken: usize, next: Option<u64>) {
        self.answer(now, taken, next, ClaimReport::default());
    }
}

#[test]
fn it_claims_at_the_earliest_time_that_it_has_heard_of() {
    let mut rig = Rig::precise();
    assert_eq!(rig.plan(0), Plan::Wait);
    for (hint, earliest) in [(500, 500), (900, 500), (200, 200)] {
        rig.hint(hint);
        assert_eq!(rig.plan(0), rig.exactly(earliest));
    }
    assert_eq!(rig.plan(200), claim(MAX_BATCH));
    rig.claimed(200, 1, Some(500));
    assert_eq!(rig.plan(200), rig.exactly(500));
    assert_eq!(rig.planner.last_round, Some(Round::new(time(200), time(200), 1)));
}

#[test]
fn it_claims_nothing_without_a_free_slot() {
    let mut rig = Rig::precise();
    rig.planner.hear(News { has_assignments: true, ..News::due_at(time(0)) });
    assert_eq!(rig.planner.plan(&Situation { free_slots: 0, ..rig.situation(0) }), Plan::Wait);
}

#[test]
fn a_claim_for_a_due_time_leaves_early_and_a_tick_does_not() {
    let ticker = Rig::new(Ticker::every(Duration::from_millis(100)), 32);
    for (mut rig, leaves_at) in [(Rig::precise(), 97), (ticker, 100)] {
        rig.hint(100);
        let situation = Situation { lead: Duration::from_millis(3), ..rig.situation(0) };
        assert_eq!(rig.planner.plan(&situation), rig.exactly(leaves_at));
    }
}

#[test]
fn only_news_lowers_the_mark_and_a_failure_leaves_it() {
    let mut rig = Rig::precise();
    rig.claimed(50, 1, None);
    rig.fail(60);
    rig.hint(70);
    assert_eq!(rig.planner.mark, Mark { due: time(50), tiebreak: 7 });
    rig.hint(50);
    assert_eq!(rig.planner.mark, Mark { due: time(50), tiebreak: 0 });
}

#[test]
fn news_that_comes_during_a_claim_counts_after_its_answer() {
    let mut rig = Rig::precise();
    rig.hint(100);
    rig.planner.sent(time(100));
    rig.planner.hear(News { has_assignments: true, ..News::due_at(time(40)) });
    assert_eq!(rig.plan(101), Plan::Wait);
    rig.claimed(102, 1, None);
    assert_eq!((rig.plan(102), rig.planner.mark.due), (claim(MAX_BATCH), time(40)));
    assert!(rig.planner.has_assignments);
}

#[test]
fn a_backlog_is_claimed_in_thirds_if_those_are_large() {
    for (concurrency, limit) in
        [(32, MAX_BATCH), (383, MAX_BATCH), (384, 128), (1000, 333), (5000, MAX_BATCH)]
    {
        let mut rig = Rig::new(Precise::default(), concurrency);
        rig.hint(0);
        assert_eq!(rig.plan(0), claim(MAX_BATCH));
        rig.claimed(0, concurrency.min(MAX_BATCH), Some(0));
        assert_eq!(rig.plan(0), claim(limit), "with {concurrency}");
    }
}

#[test]
fn a_second_claim_joins_the_first_when_a_third_of_the_slots_is_free() {
    let mut rig = Rig::new(Precise::default(), 900);
    let with_free =
        |rig: &mut Rig, free_slots| rig.planner.plan(&Situation { free_slots, ..rig.situation(0) });
    rig.hint(0);
    assert_eq!(rig.plan(0), claim(MAX_BATCH));
    rig.planner.sent(time(0));
    assert_eq!(with_free(&mut rig, 900), Plan::Wait, "no backlog is known");
    rig.claimed(0, 900, Some(0));

    rig.planner.sent(time(0));
    assert_eq!([with_free(&mut rig, 299), with_free(&mut rig, 300)], [Plan::Wait, claim(300)]);
    rig.planner.sent(time(0));
    assert_eq!(with_free(&mut rig, 300), Plan::Wait, "two are enough");
    rig.claimed(0, 300, Some(0));
    assert_eq!(with_free(&mut rig, 300), claim(300));
}

#[test]
fn a_store_without_pipelining_gets_one_claim_at_a_time_for_half_of_the_slots() {
    let mut rig = Rig::precise();
    rig.planner.config.overlap = Overlap::new(1000, false);
    rig.claimed(0, 1000, Some(0));
    assert_eq!(rig.plan(0), claim(500));
    rig.planner.sent(time(0));
    assert_eq!(rig.planner.plan(&Situation { free_slots: 500, ..rig.situation(0) }), Plan::Wait);
}

#[test]
fn a_round_of_one_claim_gets_all_the_slots() {
    struct EverySecond;
    impl Scheduler for EverySecond {
        fn next_poll(&mut self, state: &PollState) -> Wake {
            Wake::at(state.last_round().map_or(state.now(), |round| round.started + Duration::from_secs(1)))
        }
    }
    let mut rig = Rig::new(EverySecond, 1000);
    assert_eq!(rig.plan(0), claim(MAX_BATCH));
    rig.claimed(0, 1000, Some(0));
    assert_eq!([rig.plan(0), rig.plan(1000)], [rig.exactly(1000), claim(MAX_BATCH)]);
}

#[test]
fn a_limited_round_claims_up_to_its_limit_and_ends_with_its_handlers() {
    let mut rig = Rig::new(Ticker::every(Duration::from_millis(100)).batch_limit(50), 32);
    assert_eq!([rig.plan(0), rig.plan(100)], [rig.exactly(100), claim_in_round(50)]);
    rig.claimed(100, 32, Some(100));
    rig.fail(110);
    assert_eq!([rig.plan(110), rig.plan(130)], [rig.exactly(130), claim_in_round(18)]);
    rig.claimed(130, 18, Some(130));
    assert_eq!(rig.planner.plan(&Situation { is_round_running: true, ..rig.situation(250) }), Plan::Wait);
    assert_eq!(rig.plan(260), rig.exactly(300));
    assert_eq!(rig.planner.last_round, Some(Round::new(time(100), time(260), 50)));
}

#[test]
fn a_round_claims_again_for_the_copies_of_its_broadcasts() {
    let mut rig = Rig::new(Ticker::every(Duration::from_millis(100)).batch_limit(50), 32);
    assert_eq!([rig.plan(0), rig.plan(100)], [rig.exactly(100), claim_in_round(50)]);
    rig.claimed(100, 1, None);
    let running = Situation { is_round_running: true, ..rig.situation(101) };
    rig.hint(100);
    assert_eq!(rig.planner.plan(&running), Plan::Wait);
    rig.planner.hear(News { has_copies: true, ..News::due_at(time(100)) });
    assert_eq!(rig.planner.plan(&running), claim_in_round(49));
}

#[test]
fn assignments_are_collected_whatever_the_scheduler() {
    let mut rig = Rig::new(Ticker::every(Duration::from_secs(9)), 32);
    rig.planner.hear(News::ASSIGNMENTS);
    assert_eq!(rig.plan(0), COLLECT);
    rig.fail(0);
    assert_eq!((rig.wait(0), rig.plan(20)), (20, COLLECT));
    rig.collect(true);
    assert_eq!(rig.plan(20), COLLECT);
    rig.collect(false);
    assert_eq!(rig.plan(20), rig.exactly(9000));
}

#[test]
fn failed_claims_and_failing_settlements_back_off_until_all_is_well() {
    let mut rig = Rig::precise();
    rig.hint(0);
    let waits = [0, 20, 60].map(|now| {
        rig.fail(now);
        rig.wait(now)
    });
    assert_eq!(waits, [20, 40, 80]);
    rig.answer(140, 1, Some(140), ClaimReport { settlements_fail: true, ..ClaimReport::default() });
    assert_eq!(rig.wait(140), 160);
    rig.claimed(300, 1, Some(300));
    assert_eq!(rig.wait(300), 0);
    rig.fail(300);
    assert_eq!(rig.wait(300), 20);
}

#[test]
fn a_store_that_promises_more_and_gives_nothing_causes_no_spin() {
    let mut rig = Rig::precise();
    rig.claimed(10, 0, Some(0));
    assert_eq!(rig.wait(10), 5);
}

#[test]
fn a_worker_that_keeps_losing_races_rests_longer_until_it_wins() {
    let rivalry = ClaimReport { rivalry: Some(0.5), ..ClaimReport::default() };
    let (mut rig, mut now, mut rests) = (Rig::precise(), 0, Vec::new());
    rig.hint(0);
    for _ in 0..7 {
        rig.answer(now, 0, Some(now + 1), rivalry);
        rests.push(rig.wait(now));
        assert!(matches!(rig.plan(now), Plan::WaitUntil { is_exact: false, .. }));
        now += rests.last().copied().unwrap() as u64;
    }
    assert_eq!(rests, [1, 2, 4, 8, 16, 32, 32]);
    rig.answer(now, 1, Some(now + 1), rivalry);
    assert_eq!(rig.plan(now), rig.exactly(now + 1));
}

#[test]
fn a_worker_without_rivals_never_rests_for_one() {
    let mut rig = Rig::precise();
    rig.hint(0);
    for now in 0..10 {
        rig.claimed(now, 0, Some(now + 1));
        assert_eq!(rig.plan(now), rig.exactly(now + 1));
    }
}

#[test]
fn hand_offs_gather_for_a_moment_unless_there_is_a_backlog() {
    let round_trip = Duration::from_millis(1);
    let hands_off = ClaimReport { hands_off: true, round_trip, ..ClaimReport::default() };
    let mut rig = Rig::precise();
    rig.hint(0);
    rig.answer(0, 5, Some(0), hands_off);
    assert_eq!(rig.plan(0), claim(MAX_BATCH));
    rig.answer(0, 5, Some(1), hands_off);
    assert_eq!(rig.plan(0), Plan::WaitUntil { at: rig.start + Duration::from_micros(1500), is_exact: true });
}

#[test]
fn a_freed_permit_waits_for_no_rest_and_causes_none() {
    let with_rivals = ClaimReport { rivalry: Some(0.5), ..ClaimReport::default() };
    let freed_at = |now| News { has_freed_permit: true, ..News::due_at(time(now)) };
    let mut rig = Rig::precise();
    for _ in 0..4 {
        rig.hint(0);
        rig.answer(0, 0, None, with_rivals);
    }
    rig.hint(0);
    assert_eq!(rig.wait(0), 8);
    rig.planner.hear(freed_at(1));
    assert_eq!(rig.wait(1), 0);

    for now in 10..20 {
        rig.planner.hear(freed_at(now));
        rig.answer(now, 0, None, with_rivals);
    }
    rig.hint(19);
    assert_eq!(rig.wait(19), 0);

    rig.fail(19);
    rig.planner.hear(freed_at(19));
    assert_eq!(rig.wait(19), 20, "a store that fails is left alone");
}
