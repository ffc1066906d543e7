//! A record's group, priority and place, as four columns.

use dq_core::store::{Group, Grouping, Place, Priority, Put, StoreError};

use super::packed::{Columns, fixed};
use super::{Query, Sparse, bigint, time};
use crate::error::unreadable;

/// The values of the column `priority`.
const PRIORITIES: [(Priority, i16); 3] = [(Priority::High, 1), (Priority::Normal, 2), (Priority::Low, 3)];

/// Adds four arguments, which are all null if every put is plain.
pub(super) fn bind(query: Query, puts: &[Put]) -> Result<Query, StoreError> {
    let (mut groups, mut priorities, mut dues, mut sequences) =
        <(Sparse<_>, Sparse<_>, Sparse<_>, Sparse<_>)>::default();
    for (position, put) in puts.iter().enumerate() {
        let Some(grouping) = &put.grouping else { continue };
        // A line with no group and normal priority would never be claimed.
        if grouping.group.is_none() && grouping.priority == Priority::Normal {
            continue;
        }
        let Some(&(_, priority)) = PRIORITIES.iter().find(|(known, _)| *known == grouping.priority) else {
            return Err(StoreError::unsupported(format_args!("the priority {}", grouping.priority)));
        };
        groups.set(position, grouping.group.as_ref().map_or("", Group::as_str));
        priorities.set(position, priority);
        if let Some(place) = grouping.place {
            dues.set(position, bigint(place.due.round_up().as_millis()));
            sequences.set(position, bigint(place.sequence));
        }
    }
    Ok(query.bind(groups.array()).bind(priorities.array()).bind(dues.array()).bind(sequences.array()))
}

/// A plain row lacks the columns, or has nulls in them.
pub(super) fn read(columns: Option<Columns<'_, 4>>) -> Result<Option<Box<Grouping>>, StoreError> {
    let Some([group, priority @ [_, ..], due, sequence]) = columns else { return Ok(None) };
    let number = i16::from_be_bytes(fixed(priority)?);
    let Some(&(priority, _)) = PRIORITIES.iter().find(|(_, known)| *known == number) else {
        return Err(unreadable(format_args!("it has the unknown priority {number}")));
    };
    let group = (!group.is_empty()).then(|| name(group)).transpose()?;
    let place = Place::new(time(i64::from_be_bytes(fixed(due)?)), u64::from_be_bytes(fixed(sequence)?));
    Ok(Grouping::new(group, priority).map(|grouping| grouping.with_place(Some(place))))
}

pub(super) fn name(column: &[u8]) -> Result<Group, StoreError> {
    Group::new(str::from_utf8(column).map_err(unreadable)?).map_err(unreadable)
}
