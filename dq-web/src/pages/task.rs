//! The progress of a change to many messages.

use askama::Template;
use dq_core::{Count, Swept};

use super::Visit;
use super::confirm::{Conditions, Question};
use super::layout::Page;
use super::show;
use crate::link::Link;
use crate::problem::Result;
use crate::tasks::Ending;

#[derive(Template)]
#[template(path = "task.html")]
struct Content {
    link: Link,
    may_change: bool,
    /// Such as `12 messages cancelled`.
    result: String,
    ending: Option<Ending>,
    /// How many it has dealt with, of how many, if the number is known.
    progress: Option<(u64, u64)>,
    scanned: String,
    skipped: Option<String>,
    conditions: Conditions,
    back: Link,
}

/// It reads nothing from the store, so it also tells how far a change came when that is down.
pub(super) async fn render(visit: &Visit) -> Result<Page> {
    let task = visit.app.tasks.find(&visit.link)?;
    let ending = task.ending.borrow().clone();
    let Swept { done, skipped, scanned, .. } = *task.progress.borrow();
    if task.only_counts() && matches!(ending, Some(Ending::Finished)) && visit.may_change() {
        return Page::new(
            task.change.words().1,
            &Question::new(&task.origin, task.change, Count::Exactly(done))?,
        );
    }
    let expected = task.origin.parsed::<u64>("expected").unwrap_or_default();
    let participle = if task.only_counts() { "counted" } else { task.change.words().2 };
    let content = Content {
        link: task.link(),
        may_change: visit.may_change(),
        result: format!("{} {participle}", show::messages(Count::Exactly(done))),
        progress: expected.map(|expected| (done + skipped, expected)),
        scanned: show::number(scanned),
        skipped: (skipped > 0).then(|| show::number(skipped)),
        conditions: Conditions::of(&task.origin)?,
        back: task.origin.keeping(&["topic"]).on(task.change.listing()),
        ending,
    };
    Ok(Page::new(task.verb(), &content)?.live(content.ending.is_none()))
}
