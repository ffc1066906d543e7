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
    /// No handler starts after its message's limit. Nothing expires before it, unless the next try would come too late,
    /// and a replay never does. What expires is parked or discarded as its route says, and spends no rate.
    Expiry,
    /// A debounced message is due no later than `quiet` after its send, or `max_wait` after its window's first.
    Debounce,
    /// A batch has at most `max` messages, and one of an ordered group. A worker keeps to its concurrency in calls.
    Batch,
    /// A trigger is followed by an occurrence, at once or after the present one, and the schedule keeps its beat.
    Trigger,
}

/// Something that a rule is about. They are counted, to show that the rules had something to judge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Case {
    /// A message was past its limit when it was claimed.
    ExpiredWaiting,
    /// It passed its limit between its claim and its start.
    ExpiredInTheWorker,
    /// Its retry or renewal would have come too late.
    ExpiredBeforeARetry,
    /// It expired in any of these ways, under `expired: discard`.
    ExpiredAndDiscarded,
    /// It expired, and gave its share of a rate back.
    Refund,
    /// A replay started after what would have been its limit.
    LateReplay,
    /// A debounced send was confirmed.
    Debounced,
    /// It was due before its `quiet` was over.
    DebouncedToMaxWait,
    /// It came while a handler ran for its id.
    DebouncedWhileRunning,
    /// It overlapped with another producer's.
    DebouncedInARace,
    /// A call had several messages.
    Batch,
    /// It had as many as it may.
    FullBatch,
    /// It had messages of several ordered groups.
    BatchOfOrderedGroups,
    /// One of its messages was done and another failed.
    BatchWithMixedResults,
    /// One of its messages was handed back because another had lost its lease.
    BatchRunAgainForOneLease,
    /// A trigger found its series.
    Trigger,
    /// It came after an occurrence's start and before its end.
    TriggerWhileRunning,
    /// A series returned to its schedule.
    BeatAfterATrigger,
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
    /// The cases that occurred.
    pub cases: BTreeMap<Case, u64>,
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
    pub(super) fn note(&mut self, case: Case, has_occurred: bool) {
        if has_occurred {
            *self.cases.entry(case).or_default() += 1;
        }
    }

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
        for (case, count) in &other.cases {
            *self.cases.entry(*case).or_default() += count;
        }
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
            cases,
            faults,
            lost,
            early,
            violations,
        } = self;
        writeln!(f, "runs        {runs}\nmessages    {messages}\ndeliveries  {deliveries}")?;
        writeln!(f, "repeats     {repeats}\nstopped     {stopped}\nhanded back {handed_back}")?;
        writeln!(f, "parked      {parked}\ngrouped     {grouped}\nthrottles   {throttles}")?;
        writeln!(f, "in line     {in_line}\npassed over {passed_over}")?;
        writeln!(f, "cases       {}\nfaults      {}", listed(cases), listed(faults))?;
        write!(f, "lost        {lost}\nearly       {early}\nviolations  {violations}")
    }
}

fn listed(counts: &BTreeMap<impl fmt::Debug, u64>) -> String {
    Vec::from_iter(counts.iter().map(|(name, count)| format!("{name:?} {count}"))).join(", ")
}
