//! For each rule, histories that break it, beside ones that nearly do.

use dq_torture::check::Rule;
use dq_torture::history::Action::{Remove, WaitAWhile, WaitUntil};
use dq_torture::history::Ending::{
    Done, Failed, Finish, HandedBack, HandedBackUnasked, Permanent, Renew, Stopped,
};
use dq_torture::history::{Answer, Call, Event, Model, Topic};

use crate::story::{Story, WORKER};

fn single() -> Story {
    Story::sent(Model::Single).at(100)
}

fn retried() -> Story {
    single().run(Failed, WaitAWhile).attempt(2)
}

#[test]
fn nothing_starts_early() {
    single().done().is_fine();
    single().at(99).done().breaks(Rule::Early);
    retried().at(150).done().is_fine();
    retried().at(149).done().breaks(Rule::Early);
    let moved = |delay| single().at(10).call(Call::Reschedule { delay }, Answer::Changed);
    moved(10_000).at(20).done().is_fine();
    moved(500_000).at(100).done().breaks(Rule::Early);
}

#[test]
fn a_message_goes_only_for_a_reason() {
    single().breaks(Rule::Lost);
    retried().breaks(Rule::Lost);
    single().run(Failed, Remove).breaks(Rule::Lost);
    single().call(Call::Cancel, Answer::Changed).is_fine();
    single().call(Call::Cancel, Answer::Failed).is_fine();
    single().call(Call::Cancel, Answer::NotFound).breaks(Rule::Lost);
}

#[test]
fn work_that_stopped_half_way_runs_again() {
    for ending in [Stopped, HandedBack] {
        single().run(ending, Remove).breaks(Rule::Lost);
        single().run(ending, WaitUntil(0)).breaks(Rule::Lost);
        single().run(ending, WaitAWhile).call(Call::Cancel, Answer::Changed).breaks(Rule::Lost);
    }
    let stopped = || single().run(Stopped, WaitUntil(0));
    stopped().attempt(2).done().is_fine();
    stopped().attempt(1).done().breaks(Rule::Budget);
    stopped().by(WORKER, Event::Confirmed { hold: 1 }).attempt(2).done().breaks(Rule::StaleHolder);
    single().run(HandedBack, WaitUntil(0)).attempt(1).done().is_fine();
    single().run(HandedBack, WaitUntil(0)).attempt(2).done().breaks(Rule::Budget);
}

#[test]
fn a_hand_back_with_no_interruption_is_a_renewal() {
    single().run(HandedBackUnasked, WaitAWhile).at(150).done().is_fine();
    single().run(HandedBackUnasked, WaitUntil(0)).done().breaks(Rule::Early);
    single().fault(WORKER).run(HandedBackUnasked, WaitUntil(0)).done().is_fine();
}

#[test]
fn a_late_call_undoes_no_later_call_of_the_same_queue() {
    let send = || Call::Send { message: 1, delay: 100_000, model: Model::Single, if_absent: false };
    let cancelled_by = |process| {
        Story::empty().call(send(), Answer::Failed).at(10).call_by(process, Call::Cancel, Answer::NotFound)
    };
    cancelled_by(7).at(200).done().is_fine();
    cancelled_by(0).at(200).done().breaks(Rule::Revived);
    let mut hanging = cancelled_by(0);
    hanging.history.setup.commits_may_hang = true;
    hanging.at(200).done().is_fine();

    let sent_by = |process| {
        Story::empty().call(Call::Cancel, Answer::Failed).at(10).call_by(process, send(), Answer::Created)
    };
    sent_by(7).is_fine();
    sent_by(0).breaks(Rule::Lost);
}

#[test]
fn a_parked_copy_stays() {
    let parked = || single().start().end(Permanent).settle(1, Remove, Some("key"));
    parked().left("key", true).is_fine();
    parked().breaks(Rule::Lost);
}

#[test]
fn a_stale_holder_changes_nothing() {
    let taken_over = |at| single().start().fault(WORKER).at(at).attempt(2).done();
    taken_over(1100).is_fine();
    taken_over(1099).breaks(Rule::StaleHolder);
    taken_over(1100).settle(1, WaitAWhile, None).breaks(Rule::StaleHolder);
    taken_over(1100).by(WORKER, Event::Confirmed { hold: 1 }).breaks(Rule::StaleHolder);
    let overwrote = Event::Overwrote { topic: Topic::Jobs, id: "a".into(), now: 1_200_000 };
    taken_over(1100).by(WORKER, overwrote).breaks(Rule::StaleHolder);
}

#[test]
fn segments_keep_their_order_and_offsets() {
    let first = |action| {
        Story::sent(Model::Segmented(vec![0, 10_000, 20_000])).at(200).step(Some(0), 100).run(Done, action)
    };
    let second = || first(WaitUntil(110_000)).step(Some(1), 110).run(Done, WaitUntil(120_000));
    second().step(Some(2), 120).done().is_fine();
    second().step(Some(2), 121).done().breaks(Rule::Order);
    second().step(Some(0), 100).done().breaks(Rule::Order);
    first(WaitUntil(120_000)).step(Some(2), 120).done().breaks(Rule::Order);
    first(Remove).breaks(Rule::Lost);
}

#[test]
fn budgets_are_kept() {
    retried().at(200).start().end(Failed).settle(2, Remove, Some("key")).left("key", true).is_fine();
    retried().at(200).run(Failed, WaitAWhile).at(300).attempt(3).done().breaks(Rule::Budget);
    retried().at(200).attempt(1).done().breaks(Rule::Budget);
    single().start().end(Failed).settle(1, Remove, Some("key")).left("key", true).breaks(Rule::Budget);
    single().run(Renew, WaitAWhile).at(200).run(Renew, WaitAWhile).at(300).done().breaks(Rule::Budget);
    let mut once = retried();
    once.history.setup.max_deliveries = 1;
    once.at(200).done().breaks(Rule::Budget);
}

#[test]
fn occurrences_neither_overlap_nor_double() {
    let series = || Story::begun_by(Call::Repeat { message: 1, period: 100_000 }).at(100).step(None, 100);
    let first = || series().run(Done, WaitUntil(200_000));
    first().at(200).step(None, 200).run(Finish, Remove).is_fine();
    first().at(200).run(Finish, Remove).breaks(Rule::Series);
    first().at(300).step(None, 300).run(Finish, Remove).breaks(Rule::Lost);
    series().start().at(1200).step(None, 200).run(Finish, Remove).breaks(Rule::Series);
    series().run(Done, WaitUntil(300_000)).call(Call::Cancel, Answer::Changed).breaks(Rule::Series);
}

#[test]
fn only_a_fault_of_its_holder_explains_a_repeat() {
    let unsettled = || single().start().end(Done);
    unsettled().fault(WORKER).at(1100).attempt(2).done().is_fine();
    unsettled().at(1100).attempt(2).done().breaks(Rule::Repeat);
    unsettled().fault(7).at(1100).attempt(2).done().breaks(Rule::Repeat);
    unsettled().at(1100).attempt(2).done().at(1200).fault(WORKER).breaks(Rule::Repeat);
    single().done().fault(WORKER).at(1100).done().breaks(Rule::Repeat);
}

#[test]
fn a_cancelled_message_stays_away() {
    single().at(50).call(Call::Cancel, Answer::Failed).at(100).done().is_fine();
    single().at(50).call(Call::Cancel, Answer::Changed).at(100).done().breaks(Rule::Revived);
}

#[test]
fn everywhere_reaches_each_healthy_worker() {
    let joined = || Story::sent(Model::Everywhere).by(2, Event::Joined { node: "other".into() }).at(100);
    joined().fault(2).done().is_fine();
    joined().done().breaks(Rule::Lost);
}

#[test]
fn the_queue_drains() {
    single().left("a", false).breaks(Rule::Drain);
}
