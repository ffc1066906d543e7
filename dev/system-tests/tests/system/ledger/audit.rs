//! Comparing the ledger with what was sent.

use std::collections::BTreeMap;

use dq_harness::PostgresServer;
use dq_system_tests::ledger::{Kind, Report};

use super::producer::BEAT;

/// A step is a segment's index, or an occurrence's planned time. `entries` has no unique constraint, so that doubles
/// show.
pub(super) const TABLES: &str = "
    CREATE TABLE owed (kind text, account bigint, number bigint, step bigint, amount bigint);
    CREATE TABLE accounts (kind text, account bigint, balance bigint, PRIMARY KEY (kind, account));
    CREATE TABLE entries (position bigserial, kind text, account bigint, number bigint, step bigint, started bigint)";

/// The ledger of one kind.
#[derive(Debug)]
pub(super) struct Audit {
    pub entries: u64,
    pub doubles: u64,
    missing: u64,
    /// Entries that came after one that they should precede in their account.
    overtaken: u64,
    pub owed: u64,
    pub balance: u64,
    pub wrong_accounts: u64,
}

impl Audit {
    /// `owed` has only the first occurrence of a series. Each later one is owed at the first beat after its
    /// predecessor started, as long as the series has any entry from then on. An ordinary ack counts from the
    /// claim instead, so without the ack in the transaction `missing` may be too high.
    pub(super) fn of(kind: Kind, server: &PostgresServer) -> Self {
        let (name, beat) = (kind.name(), BEAT.as_micros());
        let line = if kind == Kind::Ordered { "account" } else { "number" };
        let counts = server.psql(&format!(
            "WITH made AS (SELECT * FROM entries WHERE kind = '{name}'),
             sent AS (SELECT account, number, step, amount FROM owed WHERE kind = '{name}'),
             followers AS (
                 SELECT number, (greatest(step, max(started)) / {beat} + 1) * {beat} AS step,
                        max(step) OVER (PARTITION BY number) AS last
                 FROM made WHERE kind = 'series' GROUP BY number, made.step),
             due AS (
                 TABLE sent UNION
                 SELECT account, number, f.step, amount FROM followers AS f JOIN sent USING (number) WHERE f.step <= last),
             balances AS (
                 SELECT owed, balance FROM (SELECT account, sum(amount) AS owed FROM due GROUP BY account) AS d
                 FULL JOIN (SELECT * FROM accounts WHERE kind = '{name}') AS a USING (account))
             SELECT (SELECT count(*) FROM made),
                    (SELECT count(*) - count(DISTINCT (number, step)) FROM made),
                    (SELECT count(*) FROM (SELECT number, step FROM due EXCEPT SELECT number, step FROM made) AS m),
                    (SELECT count(*) FROM (
                         SELECT ARRAY[number, step] < lag(ARRAY[number, step]) OVER (PARTITION BY {line} ORDER BY position)
                         FROM made) AS o (is_late) WHERE is_late),
                    sum(owed), sum(balance), count(*) FILTER (WHERE owed IS DISTINCT FROM balance)
             FROM balances"
        ));
        let counts = Vec::from_iter(counts.trim().split('|').map(|count| count.parse().unwrap()));
        let [entries, doubles, missing, overtaken, owed, balance, wrong_accounts] =
            counts.try_into().unwrap();
        Self { entries, doubles, missing, overtaken, owed, balance, wrong_accounts }
    }

    pub(super) fn is_exact(&self) -> bool {
        [self.doubles, self.missing, self.overtaken, self.wrong_accounts] == [0; 4]
    }
}

/// What the workers' `on_event` was told: each credit with its outcome.
pub(super) struct Outcomes(Vec<(String, String)>);

impl FromIterator<Report> for Outcomes {
    fn from_iter<I: IntoIterator<Item = Report>>(reports: I) -> Self {
        Self(Vec::from_iter(reports.into_iter().filter_map(|report| match report {
            Report::Settled { credit, outcome } => Some((credit, outcome)),
            Report::Held => None,
        })))
    }
}

impl Outcomes {
    pub(super) fn tally(&self) -> BTreeMap<&str, usize> {
        tally(self.0.iter().map(|(_, outcome)| outcome.as_str()))
    }

    pub(super) fn done_twice(&self) -> Vec<&str> {
        let done = self.0.iter().filter(|(_, outcome)| outcome == "done").map(|(credit, _)| credit.as_str());
        tally(done).into_iter().filter_map(|(credit, count)| (count > 1).then_some(credit)).collect()
    }
}

pub(super) fn tally<T: Ord>(items: impl IntoIterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}
