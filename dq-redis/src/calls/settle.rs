//! `settle`.

use dq_core::StoreError;
use dq_core::store::{Action, Reply, Settled, Settlement, Timed, Timestamp, TopicName};
use redis::Cmd;

use super::{Calls, at_position, check_batch, delay_text, script, time_text};
use crate::layout::lease;

impl Calls {
    pub(crate) async fn settle(&self, topic: &TopicName, all: &[Settlement]) -> Reply<Vec<Settled>> {
        check_batch(all.len())?;
        let mut call = self.call(&script::SETTLE, topic);
        call.command.arg(all.len());
        for settlement in all {
            call.command.arg(settlement.id.as_str());
        }
        let tokens: Vec<_> = all.iter().map(|settlement| lease::token_text(settlement.token)).collect();
        call.command.arg(tokens.as_flattened());
        for (position, settlement) in (1usize..).zip(all) {
            if settlement.action != Action::Remove || settlement.park.is_some() {
                write_details(call.command.arg(position), settlement)?;
            }
        }

        let (now, stale): (u64, Vec<usize>) = self.run(call).await?;
        let mut results = vec![Settled::Applied; all.len()];
        for position in stale {
            *at_position(&mut results, position)? = Settled::Stale;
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
