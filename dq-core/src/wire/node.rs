//! A node's entry in its topic's list.

use std::time::Duration;

use super::Unreadable;
use super::entry::{OUTCOMES, code_of};
use super::fields::{Reader, Writer, push_varint};
use crate::store::{NodeEntry, unix_millis, whole_millis};
use crate::{Activity, Node, RunningMessage};

const NAME: u8 = 1;
const LABEL: u8 = 2;
const CAPACITY: u8 = 3;
const LOAD: u8 = 4;
/// The time, the span, then the mean and the greatest lateness in microseconds. It comes before the next two.
const ACTIVITY: u8 = 5;
/// An outcome, its count since the start, then that in the span.
const OUTCOME: u8 = 6;
/// The time of the claim, then the id.
const RUNNING: u8 = 7;

pub(crate) fn encode_node(node: &Node) -> NodeEntry {
    let mut out = Writer::with_capacity(64);
    out.bytes(NAME, node.name());
    node.labels().for_each(|(name, value)| out.pair(LABEL, name, value));
    out.numbers(CAPACITY, &[node.capacity() as u64]);
    out.numbers(LOAD, &[node.load() as u64]);
    node.activity().inspect(|activity| encode_activity(&mut out, activity));
    NodeEntry::new(node.id().clone(), out.0.into())
}

fn encode_activity(out: &mut Writer, activity: &Activity) {
    let [mean, most] = [activity.mean_lateness, activity.max_lateness]
        .map(|lateness| lateness.as_micros().try_into().unwrap_or(u64::MAX));
    out.numbers(ACTIVITY, &[unix_millis(activity.at), whole_millis(activity.span), mean, most]);
    for (&outcome, &total) in &activity.totals {
        let recent = activity.recent.get(&outcome).copied().unwrap_or(0);
        out.numbers(OUTCOME, &[code_of(&OUTCOMES, outcome), total, recent]);
    }
    for running in &activity.running {
        let mut value = Vec::new();
        push_varint(&mut value, unix_millis(running.since));
        value.extend(running.id.as_str().bytes());
        out.bytes(RUNNING, value);
    }
}

/// Apart from the rest, which is all that balancers need of each heartbeat.
pub(crate) fn decode_activity(entry: &NodeEntry) -> Option<Activity> {
    read_activity(&entry.data).ok().flatten()
}

fn read_activity(data: &[u8]) -> Result<Option<Activity>, Unreadable> {
    let (mut reader, mut activity) = (Reader::open(data)?, None);
    while let Some((tag, mut value)) = reader.field()? {
        match (tag, &mut activity) {
            (ACTIVITY, _) => {
                activity = Some(Activity {
                    at: value.time()?.into(),
                    span: value.duration()?,
                    mean_lateness: Duration::from_micros(value.number()?),
                    max_lateness: Duration::from_micros(value.number()?),
                    ..Activity::none()
                });
            }
            (OUTCOME, Some(Activity { totals, recent, .. })) => {
                let Some(&outcome) = OUTCOMES.get(value.size()?) else { continue };
                totals.insert(outcome, value.number()?);
                recent.extend(Some((outcome, value.number()?)).filter(|&(_, count)| count > 0));
            }
            (RUNNING, Some(Activity { running, .. })) => {
                running.push(RunningMessage { since: value.time()?.into(), id: value.name()? });
            }
            _ => {}
        }
    }
    Ok(activity)
}

/// An entry that cannot be read is still a live node, known by its id alone.
pub(crate) fn decode_node(entry: &NodeEntry) -> Node {
    read(entry).unwrap_or_else(|_| Node::with_id(entry.id.clone()))
}

fn read(entry: &NodeEntry) -> Result<Node, Unreadable> {
    let mut node = Node::with_id(entry.id.clone());
    let mut reader = Reader::open(&entry.data)?;
    while let Some((tag, mut value)) = reader.field()? {
        node = match tag {
            NAME => node.with_name(value.text()?),
            LABEL => {
                let (name, text) = value.pair()?;
                node.with_label(name, text)
            }
            CAPACITY => node.with_capacity(value.size()?),
            LOAD => node.with_load(value.size()?),
            _ => node,
        };
    }
    Ok(node)
}

#[cfg(test)]
mod tests {
    use std::time::UNIX_EPOCH;

    use super::*;
    use crate::DeliveryOutcome::{Done, Retried};
    use crate::Id;

    #[test]
    fn the_stored_bytes_of_an_activity_stay_as_they_are() {
        const BYTES: &[u8] =
            b"\x01\x05\x04\x09\x05\x02\x03\x06\x03\x01\x07\x04\x06\x03\x02\x01\x00\x07\x02\x08a";
        let time = |millis| UNIX_EPOCH + Duration::from_millis(millis);
        let activity = Activity {
            at: time(9),
            totals: [(Done, 7), (Retried, 1)].into(),
            recent: [(Done, 4)].into(),
            span: Duration::from_millis(5),
            mean_lateness: Duration::from_micros(2),
            max_lateness: Duration::from_micros(3),
            running: vec![RunningMessage { id: Id::trusted("a"), since: time(8) }],
        };
        let mut out = Writer::with_capacity(0);
        encode_activity(&mut out, &activity);
        assert_eq!((&out.0[..], read_activity(BYTES).unwrap()), (BYTES, Some(activity)));
    }
}
