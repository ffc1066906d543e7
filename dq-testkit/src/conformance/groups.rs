//! What the cases about groups and limits are written with.

pub(super) use dq_core::Rate;

use super::app::{App, ORDERS};
pub(super) use super::kit::*;
use crate::patient;

const REFUSAL: &str = "groups, priorities and limits";

impl Kit {
    /// Whether the store lacks groups. If so, this checks that a queue says so and stores nothing.
    pub(super) async fn lacks_groups(&self) -> bool {
        let app = App::new(self);
        // A wrapper that passes on the capabilities but not `limits` lacks them too.
        let Err(error) = app.queue.limits(&ORDERS).await else { return false };
        assert!(error.to_string().contains(REFUSAL), "`limits` failed: {error}");
        if !self.capabilities().groups {
            let error = app.send("a").group("g").await.expect_err("a group should be refused");
            assert!(error.to_string().contains(REFUSAL), "{error}");
            assert!(app.get("a").await.is_none(), "a refused message was stored");
        }
        true
    }

    pub(super) async fn limits(&self, update: LimitsUpdate) -> StoredLimits {
        answer("limits", patient::call(|| self.store().limits(self.topic(), &update)).await).value
    }

    pub(super) async fn declare(&self, change: impl FnOnce(&mut Limits)) {
        let mut limits = Limits::default();
        change(&mut limits);
        assert_eq!(self.limits(LimitsUpdate::Declare(limits.clone())).await.declared, limits);
    }

    /// All groups, read in pages of two.
    pub(super) async fn groups(&self) -> Vec<GroupState> {
        let (mut request, mut groups) = (PageRequest::first(2), Vec::new());
        loop {
            let page = answer("groups", patient::call(|| self.store().groups(self.topic(), &request)).await);
            groups.extend(page.value.items);
            request.after = page.value.next;
            if request.after.is_none() {
                return groups;
            }
        }
    }

    /// Puts overdue records with one due time. The first letter of each name is its group.
    pub(super) async fn put_grouped(&self, names: &[&str]) {
        self.put_all(names.iter().map(|name| in_group(&name[..1], overdue(name)))).await;
    }

    /// Claims up to 100 records, which must be those named, and gives them sorted by id.
    pub(super) async fn takes(&self, names: &[&str]) -> Vec<Record> {
        let mut records = self.claim(100).await;
        records.sort_by(|a, b| a.id.cmp(&b.id));
        assert_eq!(ids(&records), names, "a claim took the wrong records");
        records
    }

    /// Settles as the record's holder, with the terms that a worker would send and that `change` adds.
    pub(super) async fn end(
        &self,
        held: &Record,
        action: Action,
        change: impl FnOnce(&mut Terms),
    ) -> Settled {
        let mut terms = terms_of(held);
        change(&mut terms);
        self.settle(settlement(held, action).with_terms(Some(Box::new(terms)))).await.value
    }

    pub(super) async fn finish(&self, held: &Record) -> Settled {
        self.end(held, Action::Remove, |_| {}).await
    }

    /// Makes the record wait as after a failure.
    pub(super) async fn retry_at(&self, held: &Record, due: Timestamp) {
        let result = self.end(held, wait_until(due), |terms| terms.is_same_delivery = true).await;
        assert_eq!(result, Settled::Applied, "the holder of {:?} was refused", held.id);
    }
}

pub(super) fn terms_of(held: &Record) -> Terms {
    let mut terms = Terms::default();
    terms.group = held.group().cloned();
    terms
}

pub(super) fn in_group(name: &str, put: Put) -> Put {
    put.with_grouping(Grouping::new(Some(group(name)), Priority::Normal))
}
