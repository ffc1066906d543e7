//! Each bug must fail the case that states the rule it breaks. Without the bug, the same store passes every case.

use dq_testkit::{Mismatch, ModelCheck, conformance};

use crate::toy::Toy;

macro_rules! bugs {
    ($($bug:ident breaks $group:ident::$case:ident,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Bug {
            $($bug),+
        }

        #[allow(non_snake_case, reason = "each test is named after its bug")]
        mod is_caught {$(
            #[test]
            fn $bug() {
                super::assert_caught(super::Bug::$bug, concat!(stringify!($group), "::", stringify!($case)));
            }
        )+}
    };
}

bugs! {
    AnswersInOrderOfId breaks calls::full_batches_answer_by_position,
    AppliesARepeat breaks put::a_repeat_undoes_nothing,
    CallsTheCapExact breaks stats::stop_only_at_the_cap,
    ChecksAbsenceThenWrites breaks races::one_put_creates,
    ChecksTheTokenThenSettles breaks races::an_ack_races_recovery,
    ClaimsInOrderOfId breaks claim::takes_the_earliest_first,
    ClaimsTwice breaks races::claims_never_overlap,
    ComparesNoToken breaks put::if_unchanged_compares_every_part,
    CountsEndedLeasesAsRunning breaks stats::count_ended_leases_as_due,
    CountsNoRevisions breaks settle::letting_go_counts_a_revision_and_resets_claims,
    CountsNoVanishedHolders breaks claim::takes_over_ended_leases,
    CutsLargeBodies breaks calls::large_records_come_back_whole,
    DeliversEarly breaks time::never_early,
    ExceedsItsLimit breaks claim::honours_its_limit,
    FoldsTheCaseOfTopics breaks topics::are_independent,
    ForgetsTheFirstOutcome breaks put::a_repeat_reports_the_first_outcome,
    HasANearHorizon breaks hints::an_earlier_record_overtakes,
    HintsEveryTopic breaks hints::keep_to_their_topic,
    HintsOneWatcher breaks hints::reach_every_watcher,
    HintsTheFirstTime breaks hints::a_put_hints_its_earliest_time,
    IgnoresIfAbsent breaks put::if_absent_keeps_what_it_finds,
    IgnoresTheByteLimit breaks claim::honours_its_byte_limit,
    IgnoresThePause breaks topics::a_pause_stops_claims,
    IgnoresTheToken breaks settle::needs_the_token,
    KeepsClaimsOnAWait breaks settle::wait_lets_the_record_go,
    KeepsDeadNodes breaks nodes::each_entry_has_its_own_lifetime,
    KeepsStampsAsFloats breaks calls::stamps_and_tokens_keep_all_their_bits,
    KeepsTheLeaseOnReplace breaks put::replacing_clears_the_lease,
    LosesTheHintOfAWait breaks hints::a_wait_hints_its_earliest_time,
    LosesTheHintOfAnAssignment breaks hints::an_assignment_hints_its_nodes,
    ManglesBytes breaks calls::bytes_come_back_exactly,
    MarksPastTies breaks marks::never_hide_the_rest_of_a_backlog,
    MovesPastTimesToNow breaks time::extreme_times_are_kept,
    NeverExtends breaks settle::extend_keeps_claims_away,
    NeverRecovers breaks claim::takes_over_ended_leases,
    PagesByOffset breaks list::survives_removals_between_pages,
    PagesByTimeAlone breaks list::pages_through_thousands_of_ties,
    ParksWhenStale breaks settle::refuses_a_late_holder,
    PollsFromTheMark breaks marks::a_claim_of_zero_finds_ended_leases,
    PretendsToBeLossless breaks hints::a_lossless_store_leaves_none_out,
    RefusesAfterTheLease breaks settle::applies_after_the_lease_has_ended,
    RemovesAnyVersion breaks remove::honours_the_version,
    RemovesByStampAlone breaks remove::honours_the_version,
    RestartsOnABadCursor breaks list::refuses_a_foreign_cursor,
    ResumesSilently breaks hints::a_resume_says_look_now,
    RoundsDown breaks time::times_round_up,
    SendsUndeclaredHints breaks hints::begin_with_look_now,
    SleepsOnABacklog breaks next::is_now_after_a_full_claim,
    SortsTopicsLikeADictionary breaks topics::are_listed_in_byte_order,
    StealsAssignments breaks claim::leaves_other_nodes_assignments_alone,
    SubscribesSilently breaks hints::begin_with_look_now,
    WrapsLongDelays breaks time::extreme_delays_are_kept,
}

fn assert_caught(bug: Bug, name: &str) {
    let case = conformance::cases().find(|case| case.to_string() == name).expect("no such case");
    let report = case.run(async || Toy::new(Some(bug))).expect_err("the bug went unnoticed").to_string();
    assert!(report.contains(name) && report.contains(case.rule()), "{report}");
}

async fn mismatch(bug: Bug, check: ModelCheck) -> Mismatch {
    check.run(Toy::new(Some(bug))).await.expect_err(&format!("the model check missed {bug:?}"))
}

#[tokio::test(start_paused = true)]
async fn the_model_check_catches_bugs_and_shrinks_them() {
    // Each with a few more calls than the shortest sequence that shows it.
    let bugs = [
        (Bug::AppliesARepeat, 3),
        (Bug::ClaimsInOrderOfId, 4),
        (Bug::ComparesNoToken, 4),
        (Bug::CountsEndedLeasesAsRunning, 5),
        (Bug::CountsNoRevisions, 5),
        (Bug::CountsNoVanishedHolders, 5),
        (Bug::IgnoresThePause, 4),
        (Bug::IgnoresTheToken, 4),
        (Bug::KeepsDeadNodes, 2),
        (Bug::KeepsTheLeaseOnReplace, 5),
        (Bug::ManglesBytes, 3),
        (Bug::ParksWhenStale, 4),
        (Bug::PretendsToBeLossless, 3),
        (Bug::RefusesAfterTheLease, 5),
        (Bug::StealsAssignments, 5),
    ];
    for (bug, most) in bugs {
        let found = mismatch(bug, ModelCheck::new()).await;
        assert!((1..=most).contains(&found.calls().len()), "for {bug:?}, {found}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_mismatch_tells_how_to_replay_it() {
    let found = mismatch(Bug::StealsAssignments, ModelCheck::new().seed(40)).await;
    let advice = format!("ModelCheck::new().seed({}).steps(60).runs(1)", found.seed());
    assert!(found.to_string().contains(&advice), "{found}");
    let again =
        mismatch(Bug::StealsAssignments, ModelCheck::new().seed(found.seed()).steps(60).runs(1)).await;
    assert_eq!(again.calls(), found.calls());
}

#[tokio::test(start_paused = true)]
async fn the_model_check_allows_what_the_contract_allows() {
    ModelCheck::new().seed(1000).runs(100).steps(150).run(Toy::new(None)).await.unwrap();
}
