//! `settle`.

use dq_core::StoreError;
use dq_core::store::{
    Action, Group, Reply, Settled, Settlement, Terms, Throttle, Timed, Timestamp, TopicName,
};
use redis::Cmd;

use super::{Calls, at_position, check_batch, delay_text, script, time_text, variant_for};
use crate::layout::{history, lease};

impl Calls {
    pub(crate) async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        check_batch(all.len())?;
        let has_terms = all.iter().any(|settlement| settlement.terms.is_some());
        let mut call = self.call_with(&script::SETTLE, variant_for(has_terms), topic, None);
        let mut entries = Vec::new();
        for (position, settlement) in (1..).zip(all) {
            settlement
                .entries
                .iter()
                .try_for_each(|entry| history::pack_entry(position, entry, &mut entries))?;
        }
        call.command.arg(entries).arg(all.len());
        for settlement in all {
            call.command.arg(settlement.id.as_str());
        }
        let tokens: Vec<_> = all.iter().map(|settlement| lease::token_text(settlement.token)).collect();
        call.command.arg(tokens.as_flattened());
        call.command.arg(if has_terms { "terms" } else { "" });
        let no_terms = Terms::default();
        let terms_of = |position: usize| all[position].terms.as_deref().unwrap_or(&no_terms);
        for position in (0..all.len()).filter(|_| has_terms) {
            call.command.arg(terms_of(position).group.as_ref().map_or("", Group::as_str));
        }
        for (position, settlement) in all.iter().enumerate() {
            let terms = terms_of(position);
            let is_plain_removal = settlement.action == Action::Remove
                && settlement.park.is_none()
                && (terms.throttle, terms.refund) == (None, None);
            if !is_plain_removal {
                write_details(call.command.arg(position + 1), settlement)?;
                if has_terms {
                    write_terms(&mut call.command, terms)?;
                }
            }
        }

        let (now, stale): (u64, Vec<isize>) = self.run(call).await?;
        let mut results = vec![Settled::Applied; all.len()];
        for position in stale {
            *at_position(&mut results, position.unsigned_abs())? =
                if position < 0 { Settled::PermitOnly } else { Settled::Stale };
        }
        Ok(Timed::new(Timestamp::from_micros(now), results))
    }
}

fn write_details(command: &mut Cmd, settlement: &Settlement) -> Result<(), StoreError> {
    let (action, time, state, node): (_, _, &[u8], _) = match &settlement.action {
        Action::Remove => ("remove", String::new(), b"", ""),
        Action::Wait { due, state } => ("wait", time_text(*due), state, ""),
        Action::Extend { lease } => ("extend", delay_text(*lease), b"", ""),
        Action::Assign { node, lease, state } => ("assign", delay_text(*lease), state, node.as_str()),
        _ => return Err(StoreError::unsupported("this settlement")),
    };
    command.arg(action).arg(time).arg(state).arg(node);
    match &settlement.park {
        Some(copy) => command.arg(copy.key.as_str()).arg(&copy.stamp.0.to_be_bytes()).arg(&copy.state[..]),
        None => command.arg("").arg("").arg(""),
    };
    Ok(())
}

fn write_terms(command: &mut Cmd, terms: &Terms) -> Result<(), StoreError> {
    command.arg(if terms.is_same_delivery { "same" } else { "" });
    match terms.throttle {
        None => command.arg("").arg(""),
        Some(Throttle::Group(delay)) => command.arg("group").arg(delay_text(delay)),
        Some(Throttle::Topic(delay)) => command.arg("topic").arg(delay_text(delay)),
        _ => return Err(StoreError::unsupported("this kind of throttle")),
    };
    command.arg(terms.refund.map(|claimed_at| claimed_at.as_micros().to_string()).unwrap_or_default());
    Ok(())
}
