//! Histories that break the rules of batches, beside ones that nearly do.

use dq_core::Priority;
use dq_torture::check::Rule;
use dq_torture::history::Action::{Remove, WaitAWhile, WaitUntil};
use dq_torture::history::Ending::{Done, Failed, HandedBack, Stopped};
use dq_torture::history::{Answer, Call, Event, Line, MessageId};

use crate::story::{Story, WORKER};

fn batching(story: Story, max: usize, concurrency: usize) -> Story {
    story.by(WORKER, Event::TakesBatches { max, concurrency })
}

/// Sends these, and starts one call with them.
fn call(mut story: Story, messages: &[(MessageId, Line)]) -> Story {
    let mut holds = Vec::new();
    for &(message, line) in messages {
        story = story.send(message, line).claim();
        holds.push(story.next.hold);
    }
    messages
        .iter()
        .fold(story.by(WORKER, Event::Batch { holds }), |story, &(one, _)| story.about(one).begin())
}

fn pair(max: usize) -> Story {
    call(batching(Story::empty(), max, 1), &[(1, Line::default()), (2, Line::default())]).at(10)
}

fn both_done(story: Story) -> Story {
    story.about(1).finish().about(2).finish()
}

#[test]
fn a_call_has_from_one_to_max_messages() {
    both_done(pair(2)).is_fine();
    both_done(pair(1)).breaks(Rule::Batch);
    call(batching(Story::empty(), 2, 1), &[]).breaks(Rule::Batch);
}

#[test]
fn concurrency_counts_calls() {
    let first = |concurrency| call(batching(Story::empty(), 2, concurrency), &[(1, Line::default())]).at(10);
    let second = |story| call(story, &[(2, Line::default())]).at(20);
    both_done(second(first(2))).is_fine();
    both_done(second(first(1))).breaks(Rule::Batch);
    second(first(1).finish()).finish().is_fine();
}

#[test]
fn a_call_has_one_message_of_an_ordered_group() {
    let line = |group| Line { group: Some(group), priority: Priority::Normal };
    // It takes no time, so the group's concurrency does not object.
    let run = |is_ordered, second| {
        let story = batching(Story::limited(|limits| limits.ordered = is_ordered), 2, 1);
        both_done(call(story, &[(1, line(1)), (2, line(second))]))
    };
    run(true, 2).is_fine();
    run(false, 1).is_fine();
    run(true, 1).breaks(Rule::Batch);
}

#[test]
fn each_message_gets_its_own_result() {
    let ended = || pair(2).about(1).end(Done).about(2).end(Failed);
    ended().release(WaitAWhile).about(1).release(Remove).about(2).at(60).attempt(2).done().is_fine();
    ended().release(Remove).about(1).release(Remove).breaks(Rule::Lost);
}

#[test]
fn with_one_result_for_all_a_lost_lease_runs_the_others_again_uncounted() {
    let stopped =
        || pair(2).about(1).call(Call::Cancel, Answer::Changed).end(Stopped).about(2).end(HandedBack);
    stopped().release(WaitUntil(0)).attempt(1).done().is_fine();
    stopped().release(WaitUntil(0)).attempt(2).done().breaks(Rule::Budget);
    stopped().release(Remove).breaks(Rule::Lost);
}
