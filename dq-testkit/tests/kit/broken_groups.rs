//! Each bug in groups and limits must fail the case that states the rule it breaks.

use dq_testkit::{ModelCheck, conformance};

use crate::flawed::Flawed;

macro_rules! bugs {
    ($($bug:ident breaks $($group:ident::$case:ident)and+,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(crate) enum Bug {
            $($bug),+
        }

        #[allow(non_snake_case, reason = "each test is named after its bug")]
        mod is_caught {$(
            #[test]
            fn $bug() {
                $(super::assert_caught(super::Bug::$bug, concat!(stringify!($group), "::", stringify!($case)));)+
            }
        )+}
    };
}

bugs! {
    DropsAnEmptyGroupsPause breaks limits::only_a_resume_ends_a_pause and grouped::no_clean_up_ends_a_pause,
    FreesAPermitOnACancel breaks permits::outlast_a_removed_record and ordering::a_cancelled_handler_holds_its_group,
    FreesAPermitOnAReplacement breaks permits::outlast_a_replaced_record and ordering::a_replacement_never_overlaps,
    FreesAPermitTwice breaks turns::a_late_holder_makes_no_room,
    HintsNoTimes breaks hints::a_group_that_can_go_on_is_hinted
        and grouped::a_handler_sends_its_successor and grouped::a_send_races_the_last_handler,
    IgnoresOrdered breaks turns::an_earlier_record_may_arrive_last
        and grouped::a_ticker_keeps_the_order and grouped::a_manual_ack_holds_its_group,
    IgnoresPriorities breaks lines::priorities_are_strict,
    IgnoresRefunds breaks limits::a_refund_gives_the_share_back,
    IgnoresTheGroupConcurrency breaks permits::limit_each_group,
    IgnoresTheGroupRate breaks limits::a_group_rate_allows_its_burst,
    IgnoresTheTotalConcurrency breaks permits::limit_the_topic,
    IgnoresTheTotalRate breaks limits::a_total_rate_bounds_every_span,
    IgnoresThrottles breaks limits::a_throttle_stops_a_group and limits::a_throttle_stops_a_topic,
    KeepsEveryPlace breaks lines::other_waits_take_a_new_place
        and grouped::a_next_segment_takes_a_new_place and grouped::a_next_occurrence_takes_a_new_place,
    LosesTheOldPlace breaks lines::a_place_can_be_taken_again and ordering::parking_lets_the_group_go_on,
    LosesThePlaceOfARetry breaks lines::a_retry_keeps_its_place and ordering::a_failure_keeps_the_order,
    OrdersTiesById breaks lines::keep_the_order_of_puts,
    PollsABlockedLine breaks turns::a_limited_backlog_holds_up_nobody,
    RemembersEveryGroup breaks lines::a_group_leaves_nothing_behind and turns::groups_that_were_used_once_are_forgotten,
    ServesTheOldestGroupFirst breaks lines::groups_take_turns,
    StrandsAPutBehindAPermit breaks turns::a_put_races_the_last_ack,
}

fn assert_caught(bug: Bug, name: &str) {
    let case = conformance::cases().find(|case| case.to_string() == name).expect("no such case");
    let report =
        case.run(async || Flawed::new(Some(bug))).expect_err(&format!("{name} missed the bug")).to_string();
    assert!(report.contains(name) && report.contains(case.rule()), "{report}");
}

#[tokio::test(start_paused = true)]
async fn the_model_check_catches_bugs_and_shrinks_them() {
    for bug in [
        Bug::DropsAnEmptyGroupsPause,
        Bug::FreesAPermitOnACancel,
        Bug::FreesAPermitOnAReplacement,
        Bug::IgnoresOrdered,
        Bug::IgnoresPriorities,
        Bug::IgnoresRefunds,
        Bug::IgnoresTheGroupConcurrency,
        Bug::IgnoresTheGroupRate,
        Bug::IgnoresTheTotalConcurrency,
        Bug::IgnoresTheTotalRate,
        Bug::IgnoresThrottles,
        Bug::KeepsEveryPlace,
        Bug::LosesTheOldPlace,
        Bug::LosesThePlaceOfARetry,
        Bug::OrdersTiesById,
        Bug::PollsABlockedLine,
        Bug::ServesTheOldestGroupFirst,
    ] {
        let result = ModelCheck::new().runs(60).run(Flawed::new(Some(bug))).await;
        let found = result.expect_err(&format!("the model check missed {bug:?}"));
        assert!(found.calls().len() <= 8, "for {bug:?}, {found}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_model_check_allows_any_fair_order_of_turns() {
    ModelCheck::new().seed(1000).runs(40).steps(100).run(Flawed::new(None)).await.unwrap();
}
