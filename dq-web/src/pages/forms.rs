//! The forms that send a message and set a limit.

use askama::Template;
use dq_core::{Group, Limits, Rate};

use super::Visit;
use super::layout::Page;
use crate::link::Link;
use crate::problem::{Problem, Result};

pub(super) fn require_full_access(visit: &Visit) -> Result<()> {
    visit.may_change().then_some(()).ok_or_else(|| Problem::forbidden("this access is read-only"))
}

#[derive(Template)]
#[template(path = "send.html")]
struct Send<'a> {
    topic: &'a str,
}

pub(super) async fn send(visit: &Visit) -> Result<Page> {
    require_full_access(visit)?;
    let page = Page::new("Send a message", &Send { topic: visit.link.text("topic") })?;
    Ok(if visit.link.get("topic").is_some() { page.of_topic(visit.snapshot().await?, "") } else { page })
}

#[derive(Template)]
#[template(path = "limit.html")]
struct Limit {
    link: Link,
    group: Option<Group>,
    /// The concurrency and the rate.
    effective: [String; 2],
    declared: [String; 2],
    is_ordered: bool,
    is_overridden: bool,
}

pub(super) async fn limit(visit: &Visit) -> Result<Page> {
    require_full_access(visit)?;
    let (topic, group) = (visit.topic()?, visit.link.parsed::<Group>("group")?);
    let read = async |group: Option<&Group>| {
        group.into_iter().fold(visit.app.queue.limit(&topic), |limit, group| limit.group(group)).await
    };
    let (snapshot, limits) = (visit.snapshot().await?, read(group.as_ref()).await?);
    let is_overridden = match &group {
        Some(group) => visit.app.queue.group(&topic, group).await?.is_some_and(|group| group.overridden),
        None => limits.overridden,
    };
    let pair = |limits: &Limits| {
        let (concurrency, rate): (Option<u32>, Option<Rate>) = match group {
            Some(_) => (limits.group_concurrency, limits.group_rate),
            None => (limits.total_concurrency, limits.total_rate),
        };
        [concurrency.map(|most| most.to_string()), rate.map(|rate| rate.to_string())]
            .map(|limit| limit.unwrap_or_else(|| "none".into()))
    };
    let content = Limit {
        link: visit.link.keeping(&["topic", "group"]),
        effective: pair(&limits.effective),
        declared: pair(&limits.declared),
        is_ordered: group.is_some() && limits.effective.ordered,
        is_overridden,
        group,
    };
    Ok(Page::new("Limits", &content)?.of_topic(snapshot, ""))
}
