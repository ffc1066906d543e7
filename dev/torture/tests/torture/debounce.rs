//! Histories that break the rules of debouncing, beside ones that nearly do.

use dq_torture::check::Rule;
use dq_torture::history::Action::WaitUntil;
use dq_torture::history::Answer::{self, Changed, Created, Failed};
use dq_torture::history::Ending::HandedBack;
use dq_torture::history::{Call, Debounce, Event, Line, MessageId, Model, Timing};

use crate::story::Story;

/// A send with a `quiet` of 100 and a `max_wait` of 150, whose receipt says `due`.
fn send(story: Story, message: MessageId, answer: Answer, due: u64) -> Story {
    let debounce = Some(Debounce { quiet: 100_000, max_wait: 150_000 });
    let (line, timing) = (Line::default(), Timing { expires_after: None, debounce });
    let call = Call::Send { message, delay: 0, model: Model::Single, if_absent: false, line, timing };
    let story = story.sharing_an_id().about(message).call(call, answer).step(None, due);
    if answer == Failed { story } else { story.by(0, Event::Debounced { message, due: due * 1000 }) }
}

fn first() -> Story {
    send(Story::empty(), 1, Created, 100)
}

/// The last send, and the run of its message.
fn last(story: Story, answer: Answer, due: u64) -> Story {
    send(story, 3, answer, due).at(due).done()
}

#[test]
fn it_is_due_when_the_last_send_has_been_quiet() {
    last(first().at(30), Changed, 130).is_fine();
    last(first().at(30), Changed, 129).breaks(Rule::Early);
    last(first().at(30), Changed, 131).breaks(Rule::Debounce);
    first().step(None, 99).at(99).done().breaks(Rule::Early);
}

#[test]
fn it_waits_no_longer_than_the_first_send_allows() {
    let twice = || send(first().at(40), 2, Changed, 140).at(80);
    last(twice(), Changed, 150).is_fine();
    last(twice(), Changed, 149).breaks(Rule::Early);
    last(twice(), Changed, 151).breaks(Rule::Debounce);
}

#[test]
fn a_send_that_failed_may_have_opened_the_window() {
    let failed = || send(Story::empty(), 1, Failed, 100).at(80);
    last(failed(), Changed, 150).is_fine();
    last(failed(), Changed, 180).is_fine();
    last(failed(), Created, 150).breaks(Rule::Early);
}

#[test]
fn a_send_after_the_start_opens_a_new_window() {
    let running = || first().at(100).start().at(120);
    last(running(), Changed, 220).is_fine();
    last(running(), Changed, 150).breaks(Rule::Early);
    let handed_back = || first().told_due(100).at(100).run(HandedBack, WaitUntil(100_000)).at(120);
    last(handed_back(), Changed, 150).is_fine();
    last(handed_back(), Changed, 220).is_fine();
}

#[test]
fn a_cancel_ends_the_window() {
    let cancelled = || first().at(70).call(Call::Cancel, Changed).at(80);
    last(cancelled(), Created, 180).is_fine();
    last(cancelled(), Created, 150).breaks(Rule::Early);
}

#[test]
fn only_the_last_payload_must_run() {
    let twice = || send(first().at(30), 2, Changed, 130).at(130);
    twice().done().is_fine();
    twice().breaks(Rule::Lost);
    twice().done().about(1).step(None, 100).done().breaks(Rule::Revived);
}
