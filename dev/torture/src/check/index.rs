//! A history, sorted for the rules to read.

use std::collections::{BTreeMap, BTreeSet};

use super::batches::Batcher;
use super::facts::{Hold, Request, Run, Spans};
use super::{Report, Rule, expiry};
use crate::history::{
    Answer, Call, Ending, Entry, Event, FaultKind, History, HoldId, Line, MessageId, Micros, Model,
    ProcessId, Setup, Topic, micros,
};

pub(super) type Address<'a> = (Topic, &'a str);

pub(super) struct Index<'a> {
    pub setup: &'a Setup,
    /// In the order of each process's claims.
    pub holds: Vec<Hold<'a>>,
    /// The call that made each message.
    pub origins: BTreeMap<MessageId, Request<'a>>,
    pub workers: BTreeMap<ProcessId, (&'a str, Micros)>,
    pub still_parked: BTreeSet<Address<'a>>,
    pub still_live: BTreeSet<Address<'a>>,
    pub overwrites: Vec<(Address<'a>, ProcessId, Micros)>,
    pub restarts: Spans,
    /// The restarts that may have undone claims.
    pub undoing_restarts: Spans,
    /// For messages that were sent in order: the first of them, and each one's position.
    pub positions: BTreeMap<MessageId, (MessageId, usize)>,
    /// When each worker was killed or shut down.
    pub ends: BTreeMap<ProcessId, Micros>,
    /// The due time in each debounced send's receipt.
    pub debounced: BTreeMap<MessageId, Micros>,
    pub batchers: BTreeMap<ProcessId, Batcher>,
    places: BTreeMap<HoldId, usize>,
    places_by_address: BTreeMap<Address<'a>, Vec<usize>>,
    places_by_message: BTreeMap<MessageId, Vec<usize>>,
    requests: BTreeMap<Address<'a>, Vec<Request<'a>>>,
    replays: BTreeMap<MessageId, Vec<Request<'a>>>,
    faults: BTreeMap<ProcessId, Spans>,
}

/// What a chain's record is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind<'a> {
    Sent(&'a Model),
    /// With all its definitions.
    Series,
    /// One node's copy of an `everywhere` broadcast.
    Copy,
    /// A segment or an occurrence that was replayed on its own.
    Detached,
}

/// The holds of one message under one id, in the order in which the store gave them.
pub(super) struct Chain<'a> {
    pub address: Address<'a>,
    pub kind: Kind<'a>,
    pub origin: &'a Request<'a>,
    pub holds: Vec<&'a Hold<'a>>,
}

impl<'a> Index<'a> {
    pub(super) fn of(history: &'a History, report: &mut Report) -> Self {
        let mut index = Self {
            setup: &history.setup,
            holds: Vec::new(),
            origins: BTreeMap::new(),
            workers: BTreeMap::new(),
            still_parked: BTreeSet::new(),
            still_live: BTreeSet::new(),
            overwrites: Vec::new(),
            restarts: Spans::default(),
            undoing_restarts: Spans::default(),
            positions: BTreeMap::new(),
            ends: BTreeMap::new(),
            debounced: BTreeMap::new(),
            batchers: BTreeMap::new(),
            places: BTreeMap::new(),
            places_by_address: BTreeMap::new(),
            places_by_message: BTreeMap::new(),
            requests: BTreeMap::new(),
            replays: BTreeMap::new(),
            faults: BTreeMap::new(),
        };
        index.read_faults(&history.entries, report);
        for entry in &history.entries {
            if index.read(entry, report).is_none() {
                report.flag(Rule::StaleHolder, Topic::Jobs, "?", format!("no claim goes with {entry:?}"));
            }
        }
        for hold in index.holds.iter().filter(|hold| !index.origins.contains_key(&hold.claim.message)) {
            report.flag(Rule::Revived, hold.claim.topic, &hold.claim.id, "nobody sent it");
        }
        index.resolve_unasked_hand_backs();
        expiry::resolve(&mut index);
        report.totals.runs = 1;
        report.totals.deliveries = index.holds.iter().filter(|hold| !hold.runs.is_empty()).count() as u64;
        let stopped = index.holds.iter().filter(|hold| hold.has_ending(Ending::Stopped));
        report.totals.stopped = stopped.filter(|hold| hold.applied).count() as u64;
        let handed_back = index.holds.iter().filter(|hold| hold.has_ending(Ending::HandedBack));
        report.totals.handed_back = handed_back.filter(|hold| hold.applied).count() as u64;
        index
    }

    fn read_faults(&mut self, entries: &[Entry], report: &mut Report) {
        for entry in entries {
            let Event::Fault { kind, from, until } = entry.event else { continue };
            *report.totals.faults.entry(kind).or_default() += 1;
            if matches!(kind, FaultKind::Kill | FaultKind::Shutdown) {
                self.ends.insert(entry.process, from);
            }
            match kind {
                FaultKind::Hint => {}
                FaultKind::ServerRestart => self.restarts.add(from, until),
                _ => self.faults.entry(entry.process).or_default().add(from, until),
            }
        }
        self.faults.values_mut().chain([&mut self.restarts]).for_each(Spans::seal);
        if self.setup.restarts_undo_claims {
            self.undoing_restarts = self.restarts.clone();
        }
    }

    /// `None` if the entry is about a hold or a run that there never was.
    fn read(&mut self, entry: &'a Entry, report: &mut Report) -> Option<()> {
        let Entry { at, process, .. } = *entry;
        match &entry.event {
            &Event::Called { began, topic, ref id, ref call, answer } => {
                let is_clean = answer != Answer::Failed && !self.is_disturbed(process, began, at);
                let until = if is_clean { at } else { at + micros(self.setup.linger) };
                self.add_request(
                    Request { process, topic, id, call, answer, began, returned: at, until, is_clean },
                    report,
                );
            }
            Event::SentInOrder { messages } => {
                self.positions.extend(
                    messages.iter().enumerate().map(|(position, &one)| (one, (messages[0], position))),
                );
            }
            &Event::Debounced { message, due } => drop(self.debounced.insert(message, due)),
            &Event::TakesBatches { max, concurrency } => {
                self.batchers.insert(process, Batcher { max, concurrency, calls: Vec::new() });
            }
            Event::Batch { holds } => {
                let places =
                    holds.iter().map(|hold| self.places.get(hold).copied()).collect::<Option<_>>()?;
                self.batchers.get_mut(&process)?.calls.push(places);
            }
            Event::Joined { node } => drop(self.workers.insert(process, (node, at))),
            Event::Claimed(claim) => {
                self.places.insert(claim.hold, self.holds.len());
                self.places_by_message.entry(claim.message).or_default().push(self.holds.len());
                self.places_by_address.entry((claim.topic, &claim.id)).or_default().push(self.holds.len());
                self.holds.push(Hold {
                    claim,
                    process,
                    seen: at,
                    runs: Vec::new(),
                    action: None,
                    settling: None,
                    settled: None,
                    extended: claim.now,
                    last_entry: at,
                    park: None,
                    next_planned: None,
                    given_up: None,
                    refunds: false,
                    expiry: None,
                    is_dropped_as_expired: false,
                    unanswered: 0,
                    applied: false,
                    confirmed: false,
                });
            }
            Event::Started(start) => {
                self.hold(start.hold, at)?.runs.push(Run { start, began: at, end: None })
            }
            Event::Ended { hold, role, ending } => {
                let run = self.hold(*hold, at)?.runs.iter_mut().rfind(|run| run.start.role == *role)?;
                run.end = Some((at, *ending));
            }
            Event::Confirmed { hold } => self.hold(*hold, at)?.confirmed = true,
            Event::Extended { hold, now } => {
                let hold = self.hold(*hold, at)?;
                hold.extended = hold.extended.max(*now);
            }
            Event::Settling(settlement) => {
                let hold = self.hold(settlement.hold, at)?;
                (hold.action, hold.park) = (Some(settlement.action), settlement.park.as_deref());
                (hold.next_planned, hold.given_up) = (settlement.planned, settlement.given_up);
                hold.refunds = settlement.refunds;
                hold.settling.get_or_insert(at);
                hold.unanswered += 1;
            }
            Event::Settled { hold, applied } => {
                let hold = self.hold(*hold, at)?;
                hold.unanswered = hold.unanswered.checked_sub(1)?;
                hold.applied |= applied;
                hold.settled = hold.settled.or(applied.then_some(at));
            }
            Event::Overwrote { topic, id, now } => self.overwrites.push(((*topic, id), process, *now)),
            Event::Left { topic, id, parked: true } => drop(self.still_parked.insert((*topic, id))),
            Event::Left { topic, id, parked: false } => {
                self.still_live.insert((*topic, id));
                report.flag(Rule::Drain, *topic, id, "it was still live long after the last fault");
            }
            Event::Fault { .. } => {}
        }
        Some(())
    }

    /// Such an answer is a hand-back if dq took it for one and the run may have been interrupted. Otherwise it must do
    /// what a renewal does.
    fn resolve_unasked_hand_backs(&mut self) {
        for place in 0..self.holds.len() {
            let hold = &self.holds[place];
            let Some((ended, Ending::HandedBackUnasked)) = hold.runs.first().and_then(|run| run.end) else {
                continue;
            };
            let may_be_interrupted = !hold.applied
                || self.is_disturbed(hold.process, hold.claim.now, hold.settling.unwrap_or(ended));
            let ending =
                if hold.keeps_its_place() && may_be_interrupted { Ending::HandedBack } else { Ending::Renew };
            self.holds[place].runs[0].end = Some((ended, ending));
        }
    }

    /// The hold that an entry written `at` this time is about.
    fn hold(&mut self, hold: HoldId, at: Micros) -> Option<&mut Hold<'a>> {
        let hold = self.holds.get_mut(*self.places.get(&hold)?)?;
        hold.last_entry = at;
        Some(hold)
    }

    fn add_request(&mut self, request: Request<'a>, report: &mut Report) {
        self.requests.entry((request.topic, request.id)).or_default().push(request);
        match *request.call {
            Call::Send { message, .. } | Call::Repeat { message, .. } => {
                report.totals.messages +=
                    u64::from(matches!(request.answer, Answer::Created | Answer::Changed));
                self.origins.insert(message, request);
            }
            Call::Replay { message } => self.replays.entry(message).or_default().push(request),
            _ => {}
        }
    }

    /// Whether a fault struck this process, or the server, at some time in between.
    pub(super) fn is_disturbed(&self, process: ProcessId, from: Micros, until: Micros) -> bool {
        self.restarts.touch(from, until)
            || self.faults.get(&process).is_some_and(|spans| spans.touch(from, until))
    }

    pub(super) fn requests(&self, address: Address<'a>) -> impl Iterator<Item = &Request<'a>> + Clone {
        self.requests.get(&address).into_iter().flatten()
    }

    /// The pauses, resumes and overrides of a topic and its groups.
    pub(super) fn steering(&self, topic: Topic) -> impl Iterator<Item = &Request<'a>> + Clone {
        self.requests((topic, ""))
    }

    pub(super) fn replays(&self, message: MessageId) -> impl Iterator<Item = &Request<'a>> {
        self.replays.get(&message).into_iter().flatten().filter(|replay| replay.may_have(Answer::Created))
    }

    /// The line that its message was sent to.
    pub(super) fn line_of(&self, hold: &Hold<'_>) -> Line {
        self.origins.get(&hold.claim.message).and_then(Request::line).unwrap_or_default()
    }

    pub(super) fn holds_of(&self, message: MessageId) -> impl Iterator<Item = &Hold<'a>> + Clone {
        self.places_by_message.get(&message).into_iter().flatten().map(|&place| &self.holds[place])
    }

    /// Those of all the messages that have had this id.
    pub(super) fn holds_at(&self, address: Address<'a>) -> impl Iterator<Item = &Hold<'a>> {
        self.places_by_address.get(&address).into_iter().flatten().map(|&place| &self.holds[place])
    }

    /// A chain for every message that was sent, claimed or not, and for every copy that was claimed.
    pub(super) fn chains(&'a self) -> Vec<Chain<'a>> {
        let mut chains = BTreeMap::new();
        for (&message, origin) in &self.origins {
            let home = (origin.topic, origin.id);
            let holds = self.holds_of(message).map(|hold| ((hold.claim.topic, &*hold.claim.id), Some(hold)));
            for (address, hold) in holds.chain([(home, None)]) {
                let kind = match origin.call {
                    Call::Send { model, .. } if address == home => Kind::Sent(model),
                    Call::Send { model: Model::Everywhere, .. } => Kind::Copy,
                    _ if address == home => Kind::Series,
                    _ => Kind::Detached,
                };
                let key = (address, (kind != Kind::Series).then_some(message));
                let chain = chains.entry(key).or_insert(Chain { address, kind, origin, holds: Vec::new() });
                chain.holds.extend(hold);
            }
        }
        chains.values_mut().for_each(|chain| self.put_in_order(&mut chain.holds));
        chains.into_values().collect()
    }

    /// A server may read its clock a while before it takes a record. Between claims that overlap, the revision tells.
    fn put_in_order(&self, holds: &mut [&Hold<'_>]) {
        holds.sort_by_key(|hold| (hold.claim.now, self.places[&hold.claim.hold]));
        for sorted in 1..holds.len() {
            for place in (1..=sorted).rev() {
                let (first, second) = (holds[place - 1], holds[place]);
                let is_newer =
                    first.claim.stamp == second.claim.stamp && first.claim.revision > second.claim.revision;
                if !is_newer || first.seen <= second.claim.now {
                    break;
                }
                holds.swap(place - 1, place);
            }
        }
    }
}
