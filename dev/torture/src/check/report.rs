//! What the checker finds.

use std::collections::BTreeMap;
use std::fmt;

use crate::history::{FaultKind, Topic};

/// A promise that a history can break.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// No handler starts before the time that a send, a reschedule, a retry or a schedule asked for.
    Early,
    /// Every stored message is handled, parked, replaced, cancelled, or discarded by a rule that says so. Work that
    /// stopped half-way does not count as handled.
    Lost,
    /// A record has one holder at a time, and one that has lost it changes nothing.
    StaleHolder,
    /// Segments run in order, with none left out and no drift.
    Order,
    /// A message gets the retries, renewals, deliveries and final handler that it is due, and no more.
    Budget,
    /// Occurrences of a series keep to its schedule, and neither overlap nor double.
    Series,
    /// Nothing runs twice, unless a fault explains it.
    Repeat,
    /// A message that was cancelled or replaced is not taken again.
    Revived,
    /// Once faults stop, the queue empties.
    Drain,
    /// No message is taken before an earlier one of its group and priority that waits. In an ordered group it is not
    /// taken before that one is over.
    GroupOrder,
    /// No more messages of a group are held at once than its limit allows.
    GroupConcurrency,
    /// No more messages of a topic are held at once than its limit allows.
    TotalConcurrency,
    /// In any span, a group's deliveries are at most the burst plus the rate times the span.
    GroupRate,
    /// In any span, a topic's deliveries are at most the burst plus the rate times the span.
    TotalRate,
    /// Nothing is taken from a group that is paused, or from a group or topic that is throttled.
    Pause,
    /// Nothing is taken while a message of a higher priority is ready.
    Priority,
    /// A group that is ready gets its turn before another of its priority has had several.
    Starved,
}

/// One breach of a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    /// The rule.
    pub rule: Rule,
    /// The record's topic.
    pub topic: Topic,
    /// The record's id.
    pub id: String,
    /// What happened.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {:?} {}: {}", self.rule, self.topic, self.id, self.detail)
    }
}

/// The verdict on a history.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// Empty if all is well.
    pub violations: Vec<Violation>,
    /// How much happened.
    pub totals: Totals,
}

impl Report {
    pub(super) fn flag(&mut self, rule: Rule, topic: Topic, id: &str, detail: impl Into<String>) {
        self.totals.lost += u64::from(rule == Rule::Lost);
        self.totals.early += u64::from(rule == Rule::Early);
        self.totals.violations += 1;
        self.violations.push(Violation { rule, topic, id: id.into(), detail: detail.into() });
    }
}

/// Counts, over one history or many.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    /// Histories.
    pub runs: u64,
    /// Sends and series that the store confirmed.
    pub messages: u64,
    /// Claims that started a handler, a final handler or listeners.
    pub deliveries: u64,
    /// Deliveries that were made again because the one before was cut off or not settled.
    pub repeats: u64,
    /// Deliveries that stopped half-way for a lost lease, and whose settlement the store still accepted.
    pub stopped: u64,
    /// Deliveries that an interrupted handler handed back.
    pub handed_back: u64,
    /// Copies that were parked.
    pub parked: u64,
    /// Deliveries of messages that have a group.
    pub grouped: u64,
    /// Deliveries that throttled their group or topic.
    pub throttles: u64,
    /// Claims of a group's message that are known to have waited behind another of its line.
    pub in_line: u64,
    /// Claims of a message with a group or a priority that is known to have been ready while others were taken.
    pub passed_over: u64,
    /// Faults, by kind.
    pub faults: BTreeMap<FaultKind, u64>,
    /// Violations of [`Rule::Lost`].
    pub lost: u64,
    /// Violations of [`Rule::Early`].
    pub early: u64,
    /// Violations of any rule.
    pub violations: u64,
}

impl Totals {
    pub(crate) fn add(&mut self, other: &Self) {
        self.runs += other.runs;
        self.messages += other.messages;
        self.deliveries += other.deliveries;
        self.repeats += other.repeats;
        self.stopped += other.stopped;
        self.handed_back += other.handed_back;
        self.parked += other.parked;
        self.grouped += other.grouped;
        self.throttles += other.throttles;
        self.in_line += other.in_line;
        self.passed_over += other.passed_over;
        self.lost += other.lost;
        self.early += other.early;
        self.violations += other.violations;
        for (kind, count) in &other.faults {
            *self.faults.entry(*kind).or_default() += count;
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            runs,
            messages,
            deliveries,
            repeats,
            stopped,
            handed_back,
            parked,
            grouped,
            throttles,
            in_line,
            passed_over,
            faults,
            lost,
            early,
            violations,
        } = self;
        let faults: Vec<_> = faults.iter().map(|(kind, count)| format!("{kind:?} {count}")).collect();
        writeln!(f, "runs        {runs}\nmessages    {messages}\ndeliveries  {deliveries}")?;
        writeln!(f, "repeats     {repeats}\nstopped     {stopped}\nhanded back {handed_back}")?;
        writeln!(f, "parked      {parked}\ngrouped     {grouped}\nthrottles   {throttles}")?;
        writeln!(f, "in line     {in_line}\npassed over {passed_over}\nfaults      {}", faults.join(", "))?;
        write!(f, "lost        {lost}\nearly       {early}\nviolations  {violations}")
    }
}
