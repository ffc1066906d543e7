//! All topics, with trouble first.

use std::cmp::Reverse;
use std::time::Duration;

use askama::Template;
use dq_core::{Count, Overview, Stats};

use super::Visit;
use super::layout::{Page, Trouble};
use super::show::{self, Badge, Time};
use crate::link::Link;
use crate::problem::Result;
use crate::search::ROWS;
use crate::survey::{Reading, State};

/// The page says how old its counts are once they are older than this.
const FRESH: Duration = Duration::from_secs(10);

type Has = fn(Trouble) -> bool;
const TROUBLES: [(&str, &str, Has); 5] = [
    ("", "All", |_| true),
    ("overdue", "Overdue", |trouble| trouble.is_overdue),
    ("no-worker", "No worker", |trouble| trouble.has_no_worker),
    ("parked", "Parked", |trouble| trouble.has_parked),
    ("paused", "Paused", |trouble| trouble.is_paused),
];

#[derive(Template)]
#[template(path = "overview.html")]
struct Content<'a> {
    link: &'a Link,
    may_change: bool,
    /// Each one's label and value.
    totals: [(&'static str, String); 6],
    /// Each one's label, count and link, and whether it is chosen.
    troubles: Vec<(&'static str, String, Link, bool)>,
    rows: Vec<Row>,
    is_complete: bool,
    topic_count: usize,
    read_since: Option<Time>,
    place: String,
    previous: Option<Link>,
    next: Option<Link>,
}

struct Row {
    name: String,
    link: Link,
    badges: Vec<Badge>,
    refusal: String,
    /// Each count, with the link to its messages.
    counts: Vec<(String, Link)>,
    /// Workers, and their two rates.
    work: [String; 3],
}

pub(super) async fn render(visit: &Visit) -> Result<Page> {
    let skipped = visit.link.parsed("skip")?.unwrap_or(0);
    let (content, now) =
        visit.app.survey.read(|state| (Content::new(visit, state, skipped), state.now())).await?;
    Ok(Page::new("Topics", &content)?.at(now).live(true))
}

fn trouble_of(reading: &Reading) -> Trouble {
    reading.overview.as_ref().map(|overview| Trouble::of(overview, reading.at)).unwrap_or_default()
}

impl<'a> Content<'a> {
    fn new(visit: &'a Visit, state: &State, skipped: usize) -> Self {
        let (link, wanted) = (&visit.link, visit.link.text("name").trim().to_lowercase());
        let named = state.topics.iter().filter(|(name, _)| name.as_str().to_lowercase().contains(&wanted));
        let mut topics = Vec::from_iter(named.map(|(name, reading)| (trouble_of(reading), name, reading)));
        let troubles = TROUBLES.map(|(name, label, has)| {
            let count = show::number(topics.iter().filter(|(trouble, ..)| has(*trouble)).count());
            let target = link.with("trouble", name).keeping(&["name", "trouble"]);
            (label, count, target, link.text("trouble") == name)
        });
        if let Some((.., has)) = TROUBLES.iter().find(|(name, ..)| *name == link.text("trouble")) {
            topics.retain(|(trouble, ..)| has(*trouble));
        }
        topics.sort_by_key(|(trouble, _, reading)| (reading.overview.is_ok(), Reverse(*trouble)));

        let shown = topics.iter().skip(skipped).take(ROWS);
        let rows = Vec::from_iter(shown.map(|(_, name, reading)| Row::new(name.to_string(), reading)));
        let end = skipped.saturating_add(rows.len());
        let oldest = state.topics.values().map(|reading| reading.at).min();
        Self {
            link,
            may_change: visit.may_change(),
            totals: totals(state),
            troubles: troubles.into(),
            rows,
            is_complete: state.is_complete,
            topic_count: state.topics.len(),
            read_since: oldest
                .filter(|&at| state.now().is_some_and(|now| at + FRESH < now))
                .map(Time::absolute),
            place: format!(
                "{} to {} of {}",
                show::number(skipped.saturating_add(1)),
                show::number(end),
                show::number(topics.len())
            ),
            previous: (skipped > 0).then(|| link.with("skip", skipped.saturating_sub(ROWS))),
            next: (end < topics.len()).then(|| link.with("skip", end)),
        }
    }
}

fn totals(state: &State) -> [(&'static str, String); 6] {
    let all = || state.topics.values().filter_map(|reading| reading.overview.as_ref().ok());
    let count = |field: fn(&Stats) -> Count| {
        let unread = show::partial(0, state.is_complete);
        show::count(show::sum(all().map(|overview| field(&overview.stats)).chain([unread])))
    };
    let rate = |field: fn(&Overview) -> f64| show::rate(all().map(field).sum());
    [
        ("Waiting", count(|stats| stats.waiting)),
        ("Due", count(|stats| stats.due)),
        ("Running", count(|stats| stats.running)),
        ("Parked", count(|stats| stats.parked)),
        ("Done a second", rate(|overview| overview.done_per_s)),
        ("Failed a second", rate(|overview| overview.failed_per_s)),
    ]
}

impl Row {
    fn new(name: String, reading: &Reading) -> Self {
        let link = Link::to("topic").with("topic", &name);
        let (badges, refusal, counts, work) = Default::default();
        let mut row = Self { name, link: link.clone(), badges, refusal, counts, work };
        match &reading.overview {
            Ok(overview) => {
                row.badges = Trouble::badges(overview, reading.at);
                row.counts =
                    super::topic::counts(&overview.stats, &link).map(|(_, count, link)| (count, link)).into();
                row.work = [
                    show::number(overview.workers),
                    show::rate(overview.done_per_s),
                    show::rate(overview.failed_per_s),
                ];
            }
            Err(refusal) => row.refusal.clone_from(refusal),
        }
        row
    }
}
