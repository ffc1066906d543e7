//! Judging a claim that had room for only some of what was ready, and took other records than the model did.

use std::collections::BTreeSet;

use dq_core::store::{Claim, Id, LimitsUpdate, Record, StoreError};

use super::answer::{Before, Rank};
use crate::patient::Patient;

/// Claims what the model held back for lack of room, in the claim or under the totals. That spoils the model.
pub(super) async fn rest_of_the_ready(model: &Patient, claim: &Claim) -> Result<Vec<Record>, StoreError> {
    let Patient { store, topic } = model;
    let mut limits = store.limits(topic, &LimitsUpdate::ClearOverride(None)).await?.value.declared;
    (limits.total_concurrency, limits.total_rate) = (None, None);
    store.limits(topic, &LimitsUpdate::Declare(limits)).await?;
    let mut claim = claim.clone().with_expects_limits(false);
    claim.limit = 100;
    Ok(store.claim(topic, &claim).await?.value.records)
}

/// Whether a claim may take `taken` out of `ready`, if it is right to take that many.
pub(super) fn is_allowed(taken: &[&Id], ready: &[&Id], claim: &Claim, before: &Before) -> bool {
    let ready = before.live.iter().filter(|record| ready.contains(&&record.id));
    let (took, left): (Vec<_>, Vec<_>) = ready.partition(|record| taken.contains(&&record.id));
    let passes = |took: &&Record| left.iter().any(|left| before.must_precede(left, took, claim));
    if took.len() != taken.len() || took.iter().any(passes) {
        return false;
    }
    let in_line = |record: &&Record| before.rank(record, claim) != Some(Rank::Assigned);
    let Some(last) = took.iter().copied().filter(in_line).map(Record::priority).max() else { return true };
    let [took, left] = [took, left]
        .map(|all| Vec::from_iter(all.into_iter().filter(in_line).filter(|one| one.priority() == last)));
    is_fair(&took, &left)
}

/// For the records of the priority at which the claim ran out of room.
fn is_fair(took: &[&Record], left: &[&Record]) -> bool {
    let groups =
        |records: &[&Record]| BTreeSet::from_iter(records.iter().filter_map(|one| one.group().cloned()));
    let (served, waiting) = (groups(took), groups(left));
    let grouped = took.iter().filter(|record| record.group().is_some()).count();
    let ungrouped = took.len() - grouped;
    let leaves_a_group_out = !waiting.is_subset(&served) && grouped >= served.union(&waiting).count();
    let slights_the_groups = !waiting.is_empty() && grouped + 1 < ungrouped;
    let slights_the_rest = left.iter().any(|record| record.group().is_none()) && ungrouped + 1 < grouped;
    !(leaves_a_group_out || slights_the_groups || slights_the_rest)
}

#[cfg(test)]
mod tests {
    use dq_core::Priority;
    use dq_core::store::{Bytes, Grouping, Place, Stamp, Token};

    use super::*;
    use crate::fixtures::{HOUR, group, id, node, past};

    /// A name is a group, or "x" for none, and then a due time. A capital is of high priority.
    fn allows(taken: &str, left: &str) -> bool {
        let record = |name: &str| {
            let (line, due) = (name[..1].to_lowercase(), past(name[1..].parse().unwrap()));
            let priority = if name.starts_with(&line) { Priority::Normal } else { Priority::High };
            let mut record = Record::new(id(name), Stamp(0), due, Bytes::new(), Bytes::new());
            let grouping = Grouping::new((line != "x").then(|| group(&line)), priority);
            record.grouping = grouping.map(|grouping| grouping.with_place(Some(Place::new(due, 0))));
            record
        };
        let live = Vec::from_iter(taken.split(' ').chain(left.split(' ')).map(record));
        let before = Before { now: past(100), live, has_groups: true };
        let ready = Vec::from_iter(before.live.iter().map(|record| &record.id));
        let claim = Claim::new(node("me"), Token(0), 1, HOUR);
        is_allowed(&ready[..taken.split(' ').count()], &ready, &claim, &before)
    }

    #[test]
    fn any_group_may_go_first_but_lines_and_priorities_keep_their_order() {
        assert!(allows("b2", "a1") && allows("x2", "a1") && allows("A2", "a1"));
        assert!(!allows("a2", "a1") && !allows("x2", "x1") && !allows("a1", "B2"));
    }

    #[test]
    fn a_turn_may_give_several_records_unless_there_is_room_for_every_group() {
        assert!(allows("a1 a2", "b1 c1") && allows("a1 a2 b1", "b2"));
        assert!(!allows("a1 a2", "b1"));
    }

    #[test]
    fn each_kind_gets_half() {
        assert!(allows("x1 x2 a1", "a2") && allows("a1 b1 x1", "x2"));
        assert!(!allows("x1 x2", "a1") && !allows("a1 b1", "x1"));
    }
}
