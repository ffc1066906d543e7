//! Settlements.

use dq_core::store::{Action, Reply, Settled, Settlement, StoreError, Throttle, Timed, TopicName, When};

use super::{Answer, Query, Sparse, Statements, bigint, code, history, micros, split, unknown_code};

/// What actions carry. A batch of plain acknowledgements leaves it all empty.
#[derive(Default)]
struct Details<'a> {
    delayed: Sparse<bool>,
    times: Sparse<i64>,
    states: Sparse<&'a [u8]>,
    assignees: Sparse<&'a str>,
    park_keys: Sparse<&'a str>,
    park_stamps: Sparse<i64>,
    park_states: Sparse<&'a [u8]>,
}

impl<'a> Details<'a> {
    /// Notes a settlement's details, and gives its action's code.
    fn add(&mut self, position: usize, settlement: &'a Settlement) -> Result<i8, StoreError> {
        if let Some(copy) = &settlement.park {
            self.park_keys.set(position, copy.key.as_str());
            self.park_stamps.set(position, copy.stamp.0.cast_signed());
            self.park_states.set(position, &copy.state);
        }
        let (action, when) = match &settlement.action {
            Action::Remove => return Ok(code(b'r')),
            Action::Wait { due, state } => {
                self.states.set(position, state);
                (b'w', *due)
            }
            Action::Extend { lease } => (b'e', When::After(*lease)),
            Action::Assign { node, lease, state } => {
                self.states.set(position, state);
                self.assignees.set(position, node.as_str());
                (b'a', When::After(*lease))
            }
            _ => return Err(StoreError::unsupported("this kind of settlement")),
        };
        let (is_delay, micros) = split(when);
        self.delayed.set(position, is_delay);
        self.times.set(position, micros);
        Ok(code(action))
    }
}

/// Whether a settlement stores something that only a schema with groups can hold.
pub(crate) fn needs_groups(all: &[Settlement]) -> bool {
    let mut terms = all.iter().filter_map(|settlement| settlement.terms.as_ref());
    terms.any(|terms| terms.group.is_some() || matches!(terms.throttle, Some(Throttle::Topic(_))))
}

pub(crate) fn has_terms(all: &[Settlement]) -> bool {
    all.iter().any(|settlement| settlement.terms.is_some())
}

/// Adds the last five arguments of `settle_with_terms`.
fn bind_terms(query: Query, all: &[Settlement]) -> Result<Query, StoreError> {
    let (mut same_deliveries, mut groups, mut throttles, mut of_topic, mut refunds) =
        <(Sparse<_>, Sparse<_>, Sparse<_>, Sparse<_>, Sparse<_>)>::default();
    for (position, settlement) in all.iter().enumerate() {
        let Some(terms) = &settlement.terms else { continue };
        if terms.is_same_delivery {
            same_deliveries.set(position, true);
        }
        let throttle = match terms.throttle {
            None => None,
            Some(Throttle::Group(delay)) => terms.group.as_ref().map(|_| (delay, false)),
            Some(Throttle::Topic(delay)) => Some((delay, true)),
            Some(_) => return Err(StoreError::unsupported("this kind of throttle")),
        };
        if let Some((delay, is_of_topic)) = throttle {
            throttles.set(position, micros(delay));
            of_topic.set(position, is_of_topic);
        }
        if let Some(claimed_at) = terms.refund {
            refunds.set(position, bigint(claimed_at.as_micros()));
        }
        if let Some(group) = terms.group.as_ref().filter(|_| throttle.is_some() || terms.refund.is_some()) {
            groups.set(position, group.as_str());
        }
    }
    Ok(query
        .bind(same_deliveries.array())
        .bind(groups.array())
        .bind(throttles.array())
        .bind(of_topic.array())
        .bind(refunds.array()))
}

pub(crate) fn query(
    statements: &Statements,
    topic: &TopicName,
    all: &[Settlement],
    durable: bool,
) -> Result<Query, StoreError> {
    let mut details = Details::default();
    let actions = all.iter().enumerate().map(|(position, settlement)| details.add(position, settlement));
    let actions = actions.collect::<Result<Vec<_>, _>>()?;
    let with_terms = statements.later.as_ref().filter(|_| has_terms(all));
    let query = sqlx::query(with_terms.map_or(&statements.settle, |later| &later.settle).clone())
        .bind(topic.as_str())
        .bind(durable)
        .bind(Vec::from_iter(all.iter().map(|settlement| settlement.id.as_str())))
        .bind(Vec::from_iter(all.iter().map(|settlement| settlement.token.0.cast_signed())))
        .bind(actions)
        .bind(details.delayed.array())
        .bind(details.times.array())
        .bind(details.states.array())
        .bind(details.assignees.array())
        .bind(details.park_keys.array())
        .bind(details.park_stamps.array())
        .bind(details.park_states.array());
    if statements.later.is_none() {
        return Ok(query);
    }
    let entries = || {
        (1_i32..).zip(all).flat_map(|(position, one)| one.entries.iter().map(move |entry| (position, entry)))
    };
    let positions =
        Some(Vec::from_iter(entries().map(|(position, _)| position))).filter(|all| !all.is_empty());
    let query = history::bind_entries(query, entries().map(|(_, entry)| entry)).bind(positions);
    if with_terms.is_some() { bind_terms(query, all) } else { Ok(query) }
}

pub(crate) fn read(answer: &Answer, count: usize) -> Reply<Vec<Settled>> {
    let Some(results) = answer.each_or_null::<i8>("results", count)? else {
        return Ok(Timed::new(answer.now, vec![Settled::Applied; count]));
    };
    let results = results.into_iter().map(|result| match result.cast_unsigned() {
        b'a' => Ok(Settled::Applied),
        b's' => Ok(Settled::Stale),
        b'p' => Ok(Settled::PermitOnly),
        b'b' => Ok(Settled::Busy),
        other => Err(unknown_code(other)),
    });
    Ok(Timed::new(answer.now, results.collect::<Result<_, _>>()?))
}
