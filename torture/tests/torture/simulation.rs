use dq_torture::check::check;
use dq_torture::history::FaultKind::{
    Busy, FailedCall, Hint, Kill, LostReply, Shutdown, Slow, Stall, Swallow,
};
use dq_torture::sim::{campaign, simulate};

#[test]
fn no_seed_breaks_a_rule() {
    let campaign = campaign(0..300, 5);
    assert_eq!(campaign.failures, [], "see a seed with: scripts/simulate 1 --from SEED --history");
    let totals = campaign.totals;
    assert!(
        totals.runs == 300 && totals.deliveries > 8_000 && totals.repeats > 100 && totals.parked > 100,
        "{totals}"
    );
    for kind in [Kill, Shutdown, Stall, Swallow, LostReply, FailedCall, Slow, Busy, Hint] {
        assert!(totals.faults.contains_key(&kind), "no {kind:?} in:\n{totals}");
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
fn every_fifth_seed_has_no_faults_and_no_repeats() {
    for seed in (0..50).step_by(5) {
        let totals = check(&simulate(seed)).totals;
        assert!(
            totals.deliveries > 0 && totals.faults.is_empty() && totals.repeats == 0,
            "seed {seed}:\n{totals}"
        );
    }
}
