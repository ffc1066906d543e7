use dq_torture::check::{Case, Rule, check};
use dq_torture::history::FaultKind::{
    Busy, FailedCall, Hint, Kill, LateCall, LostReply, Shutdown, Slow, Stall, Swallow,
};
use dq_torture::sim::{campaign, simulate, simulate_without_fence};

#[test]
fn no_seed_breaks_a_rule() {
    let campaign = campaign(0..300, 5);
    assert_eq!(campaign.failures, [], "see a seed with: scripts/simulate 1 --from SEED --history");
    let totals = campaign.totals;
    assert!(
        totals.runs == 300 && totals.deliveries > 8_000 && totals.repeats > 100 && totals.parked > 100,
        "{totals}"
    );
    assert!(totals.stopped > 3 && totals.handed_back > 3, "{totals}");
    assert!(totals.grouped > 4_000 && totals.deliveries - totals.grouped > 4_000, "{totals}");
    assert!(totals.throttles > 200 && totals.in_line > 2_000 && totals.passed_over > 200, "{totals}");
    for (case, least) in [
        (Case::ExpiredWaiting, 500),
        (Case::ExpiredInTheWorker, 25),
        (Case::ExpiredBeforeARetry, 25),
        (Case::ExpiredAndDiscarded, 250),
        (Case::Refund, 100),
        (Case::LateReplay, 10),
        (Case::Debounced, 800),
        (Case::DebouncedToMaxWait, 200),
        (Case::DebouncedWhileRunning, 30),
        (Case::DebouncedInARace, 50),
        (Case::Batch, 100),
        (Case::FullBatch, 40),
        (Case::BatchOfOrderedGroups, 10),
        (Case::BatchWithMixedResults, 5),
        (Case::BatchRunAgainForOneLease, 1),
        (Case::Trigger, 80),
        (Case::TriggerWhileRunning, 5),
        (Case::BeatAfterATrigger, 3),
    ] {
        assert!(totals.cases.get(&case) >= Some(&least), "too few of {case:?} in:\n{totals}");
    }
    for kind in [Kill, Shutdown, Stall, Swallow, LostReply, FailedCall, Slow, Busy, Hint, LateCall] {
        assert!(totals.faults.contains_key(&kind), "no {kind:?} in:\n{totals}");
    }
}

#[test]
fn without_the_fence_late_calls_lose_messages_and_bring_cancelled_ones_back() {
    for rule in [Rule::Lost, Rule::Revived] {
        let breaks_it =
            |seed: &u64| check(&simulate_without_fence(*seed)).violations.iter().any(|one| one.rule == rule);
        let seed = (0..300).find(breaks_it).unwrap_or_else(|| panic!("no seed breaks {rule:?}"));
        assert_eq!(check(&simulate(seed)).violations, [], "seed {seed} fails with the fence too");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..25 {
        assert!(simulate(seed) == simulate(seed), "seed {seed} gave two histories");
    }
    assert!(simulate(1) != simulate(2));
}

#[test]
fn every_fifth_seed_has_no_faults_and_repeats_only_what_was_handed_back() {
    for seed in (0..50).step_by(5) {
        let totals = check(&simulate(seed)).totals;
        // A batch is handed back when one of its messages is cancelled.
        assert!(
            totals.deliveries > 0 && totals.faults.is_empty() && totals.repeats <= totals.handed_back,
            "seed {seed}:\n{totals}"
        );
    }
}
