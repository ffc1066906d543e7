//! How much work calls do, in pages of the database touched and never in time.

use std::ops::Range;

use dq_harness::{PostgresServer, eventually};
use dq_postgres::store::{
    Action, Claimed, Condition, Count, Cursor, LimitsUpdate, PageRequest, ParkedCopy, Remove, Shelf, Stamp,
    StatsRequest, Timestamp, When,
};
use dq_postgres::{PostgresStore, Rate, Store};

use crate::support::*;

const GROUPS: u64 = 10;

/// Makes a call, adds its name and pages to `$costs`, and gives its answer.
macro_rules! measure_into {
    ($meter:expr, $costs:expr, $name:literal, $method:ident($($argument:expr),*)) => {{
        let (pages, reply) = $meter.pages(async |store| store.$method($($argument),*).await).await;
        $costs.push(($name, pages));
        reply.unwrap().value
    }};
}

struct Meter {
    server: PostgresServer,
    session: Session,
    store: PostgresStore,
}

impl Meter {
    async fn start() -> Self {
        let server = PostgresServer::start_with(&[
            "--shared_preload_libraries=pg_stat_statements",
            "--autovacuum=off",
        ]);
        let store = builder(server.url()).connect().await.unwrap();
        let mut session = Session::open(&server.url()).await;
        session.run("CREATE EXTENSION pg_stat_statements").await;
        Self { server, session, store }
    }

    /// Makes a call, which must be a single statement, and gives the pages that it touched.
    async fn pages<T>(&mut self, call: impl AsyncFnOnce(&PostgresStore) -> T) -> (u64, T) {
        self.session.run("SELECT pg_stat_statements_reset()").await;
        let answer = call(&self.store).await;
        let read =
            "SELECT sum(calls) || ' ' || sum(shared_blks_hit + shared_blks_read) FROM pg_stat_statements
                    WHERE query LIKE '%\"dq\".%'";
        let totals = self.session.run(read).await;
        (totals.strip_prefix("1 ").expect("one statement").parse().unwrap(), answer)
    }

    /// The pages that each kind of call touches for one record.
    async fn one_of_each(&mut self) -> Vec<(&'static str, u64)> {
        let topic = &topic();
        let mut costs = Vec::new();
        macro_rules! measure {
            ($name:literal, $method:ident($($argument:expr),*)) => {
                measure_into!(self, costs, $name, $method(topic, $($argument),*))
            };
        }
        let put = || message("probe", past(0));
        measure!("create", put(&[put()]));
        measure!("replace", put(&[put()]));
        measure!("keep", put(&[put().with_condition(Condition::IfAbsent)]));
        let version = measure!("get", get(Shelf::Live, &id("probe"))).unwrap().version();
        measure!("swap", put(&[put().with_condition(Condition::IfUnchanged(version))]));
        measure!("look", claim(&claim_of(0)));
        let mut taken = Vec::new();
        for action in [
            Action::Assign { node: node(), lease: HOUR, state: "".into() },
            Action::Wait { due: When::At(past(0)), state: "".into() },
            Action::Extend { lease: HOUR },
        ] {
            taken = measure!("claim", claim(&claim_of(1))).records;
            assert_eq!(ids(&taken), ["probe"]);
            measure!("settle", settle(&settlements(&taken, &action)));
        }
        let copy = ParkedCopy::new(id("probe"), Stamp(1), "".into());
        let park = [settlements(&taken, &Action::Remove).remove(0).with_park(copy)];
        measure!("park", settle(&park));
        measure!("stale", settle(&park));
        measure!("create", put(&[put()]));
        taken = measure!("claim", claim(&claim_of(1))).records;
        measure!("acknowledge", settle(&settlements(&taken, &Action::Remove)));
        measure!("stale acknowledgement", settle(&settlements(&taken, &Action::Remove)));
        measure!(
            "hinted",
            put(&[message("probe", past(0))].map(|mut put| {
                put.due = When::After(std::time::Duration::from_secs(5));
                put
            }))
        );
        measure!("cancel", remove(Shelf::Live, &[Remove::new(id("probe"))]));
        measure!("discard", remove(Shelf::Parked, &[Remove::new(id("probe"))]));
        costs
    }

    /// The pages that each kind of call touches for one record of an ordered group with a rate.
    async fn one_of_each_in_a_group(&mut self) -> Vec<(&'static str, u64)> {
        let topic = &topic();
        let mut costs = Vec::new();
        macro_rules! measure {
            ($name:literal, $method:ident($($argument:expr),*)) => {
                measure_into!(self, costs, $name, $method(topic, $($argument),*))
            };
        }
        let put = |name| in_group("probe", message(name, past(0)));
        measure!("create", put(&[put("first"), put("second")]));
        measure!("replace", put(&[put("second")]));
        let version = measure!("get", get(Shelf::Live, &id("second"))).unwrap().version();
        measure!("swap", put(&[put("second").with_condition(Condition::IfUnchanged(version))]));
        let mut taken = Vec::new();
        for action in [
            Action::Assign { node: node(), lease: HOUR, state: "".into() },
            Action::Wait { due: When::At(past(1)), state: "".into() },
            Action::Extend { lease: std::time::Duration::ZERO },
            Action::Remove,
        ] {
            self.session.run("SELECT pg_sleep(0.002)").await; // lets a lease of zero end
            taken = measure!("claim", claim(&claim_of(2))).records;
            assert_eq!(ids(&taken), ["first"]);
            measure!("settle", settle(&settlements(&taken, &action)));
        }
        measure!("stale", settle(&settlements(&taken, &Action::Remove)));
        measure!("pause", limits(&LimitsUpdate::Pause(group("probe"))));
        measure!("resume", limits(&LimitsUpdate::Resume(group("probe"))));
        let after = Cursor::new("group:p");
        assert_eq!(measure!("groups", groups(&PageRequest::first(1).after(after))).items.len(), 1);
        measure!("cancel", remove(Shelf::Live, &[Remove::new(id("second"))]));
        assert_eq!(measure!("empty claim", claim(&claim_of(2))).records, []);
        costs
    }

    /// In each round, sends one message to each of `GROUPS` groups and sees them through. Gives the pages a message.
    async fn rounds(&mut self, rounds: Range<u64>) -> u64 {
        self.session.run("SELECT pg_stat_statements_reset()").await;
        for round in rounds.clone() {
            let puts = (0..GROUPS).map(|n| in_group(n, message(round * GROUPS + n, past(round))));
            put_all(&self.store, &Vec::from_iter(puts)).await;
            let taken = claim(&self.store, claim_of(100)).await.records;
            assert_eq!(taken.len() as u64, GROUPS);
            ack(&self.store, &taken).await;
        }
        let read =
            "SELECT sum(shared_blks_hit + shared_blks_read) FROM pg_stat_statements WHERE query LIKE 'CALL%'";
        self.session.run(read).await.parse::<u64>().unwrap() / (rounds.end - rounds.start) / GROUPS
    }

    /// Claims and acknowledges `count` messages as a worker would, and gives the last mark.
    async fn drain(&self, count: usize, mut mark: Timestamp) -> Timestamp {
        for _ in 0..count / 1000 {
            let claimed = claim(&self.store, claim_of(1000).with_mark(mark)).await;
            assert!(claimed.records.len() == 1000 && claimed.records.iter().all(|record| record.claims == 1));
            ack(&self.store, &claimed.records).await;
            mark = claimed.mark;
        }
        mark
    }

    async fn claim_from(&mut self, mark: Timestamp) -> (u64, Claimed) {
        self.pages(async |store| claim(store, claim_of(1).with_mark(mark)).await).await
    }
}

#[tokio::test]
async fn plans_made_on_an_empty_table_stay_on_their_indexes() {
    let mut meter = Meter::start().await;
    meter.one_of_each().await;
    meter.session.run("VACUUM FULL ANALYZE dq.messages, dq.parked").await;
    for _ in 0..7 {
        meter.one_of_each().await;
    }
    // Over 1,000 pages of rows in each table, and 150 of ids.
    put_all(&meter.store, &numbered(0..25_000, |n| past(n + 1))).await;
    meter.session.run("INSERT INTO dq.parked SELECT * FROM dq.messages").await;
    for (call, pages) in meter.one_of_each().await {
        assert!(pages < 80, "{call} touched {pages} pages");
    }
}

#[tokio::test]
async fn equal_due_times_are_compact_and_listed_and_counted_in_bounded_steps() {
    const COUNT: u64 = 30_000;
    let mut meter = Meter::start().await;
    let list = async |meter: &mut Meter, page: &PageRequest| {
        meter.pages(async |store| store.list(&topic(), Shelf::Live, page).await.unwrap().value).await
    };
    let mut page = PageRequest::first(700);
    list(&mut meter, &page).await;
    put_all(&meter.store, &numbered(0..COUNT, |_| past(0))).await;
    let size = meter.session.run(format!("SELECT pg_total_relation_size('dq.messages') / {COUNT}")).await;
    println!("{size} bytes a message");
    assert!(size.parse::<u64>().unwrap() <= 490, "{size} bytes a message");

    let mut listed = std::collections::HashSet::new();
    loop {
        let (pages, found) = list(&mut meter, &page).await;
        assert!(pages < 1000, "a page of 700 touched {pages} pages");
        assert!(found.items.into_iter().all(|record| listed.insert(record.id)));
        let Some(next) = found.next else { break };
        page = page.after(next);
    }
    assert_eq!(listed.len() as u64, COUNT);

    let more = "INSERT INTO dq.messages (topic, id, due, stamp, batch, state, body)
                SELECT 'jobs', n, 1, 0, 0, '', '' FROM generate_series(1, 80000) AS n";
    meter.session.run(more).await;
    let stats = meter.store.stats(&topic(), &StatsRequest::new(10)).await.unwrap().value;
    assert_eq!((stats.due, stats.running), (Count::AtLeast(100_000), Count::AtLeast(0)));
}

#[tokio::test]
async fn claims_and_extensions_write_to_no_index() {
    let Meter { server, store, .. } = Meter::start().await;
    put_all(&store, &numbered(0..1000, past)).await;
    let taken = claim(&store, claim_of(1000)).await.records;
    for record in taken.chunks(1).step_by(50) {
        settle(&store, record, &Action::Extend { lease: HOUR }).await;
    }
    drop(store); // a backend reports its counts when it ends
    let counter = |name: &str| {
        server.psql(&format!("SELECT {name} FROM pg_stat_user_tables WHERE relname = 'messages'"))
    };
    eventually("the updates are counted", || async { counter("n_tup_upd") == "1020" }).await;
    assert_eq!(counter("n_tup_hot_upd"), "1020");
}

#[tokio::test]
async fn an_old_snapshot_slows_only_the_safety_poll_and_only_until_it_ends() {
    let mut meter = Meter::start().await;
    meter.one_of_each().await;
    let mut reader = Session::open(&meter.server.url()).await;
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    put_all(&meter.store, &numbered(0..20_001, past)).await;
    let mark = meter.drain(20_000, Timestamp::MIN).await;

    let (from_mark, last) = meter.claim_from(mark).await;
    ack(&meter.store, &last.records).await;
    assert_eq!(meter.session.run("SELECT count(*) FROM dq.messages").await, "0");
    let look = async |store: &PostgresStore| claim(store, claim_of(0)).await.next;
    let (from_start, _) = meter.pages(look).await;
    assert!(
        from_mark < 80 && from_start > 500,
        "{from_mark} pages from the mark, {from_start} from the start"
    );

    reader.run("COMMIT").await;
    meter.session.run("VACUUM dq.messages").await;
    meter.pages(look).await; // plans again
    let (recovered, next) = meter.pages(look).await;
    println!("pages: claim {from_mark}, safety poll {from_start}, safety poll after the vacuum {recovered}");
    assert!(recovered < 20 && next.is_none(), "{recovered} pages after the vacuum");
}

/// What a worker's claims of 32 touch late in a backlog of `count` under an old snapshot: the mean pages of a claim
/// from the last claim's mark, and the pages of one from where a safety poll points. `locked` is how many of the first
/// messages an open transaction has cancelled.
async fn late_in_a_backlog(count: u64, due: fn(u64) -> Timestamp, locked: u64) -> (u64, u64) {
    const CLAIMS: u64 = 30;
    let mut meter = Meter::start().await;
    meter.one_of_each().await;
    let mut reader = Session::open(&meter.server.url()).await;
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    put_all(&meter.store, &numbered(0..locked, due)).await;
    let mut canceller = Session::open(&meter.server.url()).await;
    // A locked row holds the mark back through the messages that were sent in the next quarter of a second.
    canceller.run("BEGIN; DELETE FROM dq.messages; SELECT pg_sleep(0.25)").await;
    put_all(&meter.store, &numbered(locked..locked + count, due)).await;

    let from = |last: &Claimed, limit| claim_of(limit).with_mark(last.mark).with_tiebreak(last.tiebreak);
    let mut last = Claimed::new(Vec::new(), None);
    for _ in 1..count / 1000 {
        last = claim(&meter.store, from(&last, 1000)).await;
        ack(&meter.store, &last.records).await;
    }
    let mut total = 0;
    for _ in 0..CLAIMS {
        let (pages, claimed) = meter.pages(async |store| claim(store, from(&last, 32)).await).await;
        ack(&meter.store, &claimed.records).await;
        (total, last) = (total + pages, claimed);
    }
    let look = claim(&meter.store, claim_of(0)).await;
    let request = claim_of(32).with_mark(look.next.unwrap()).with_tiebreak(look.tiebreak);
    let (after_poll, claimed) = meter.pages(async |store| claim(store, request).await).await;
    assert_eq!(claimed.records.len(), 32);
    assert_eq!(claim(&meter.store, from(&claimed, 32)).await.records.len(), 8);
    (total / CLAIMS, after_poll)
}

#[tokio::test]
async fn one_due_time_under_an_old_snapshot_costs_no_more_than_spread_times() {
    const COUNT: u64 = 20_000;
    let spread = late_in_a_backlog(COUNT, past, 0).await;
    for locked in [0, 1] {
        let shared = late_in_a_backlog(COUNT, |_| past(0), locked).await;
        println!(
            "pages a claim, and after a poll: {spread:?} spread, {shared:?} shared with {locked} locked"
        );
        assert!(
            shared.0 <= spread.0 * 5 / 4 && shared.1 <= spread.1 * 5 / 4,
            "{shared:?} against {spread:?}"
        );
    }
}

#[tokio::test]
async fn calls_on_a_group_read_nothing_of_other_groups() {
    const COUNT: u64 = 20_000;
    let mut meter = Meter::start().await;
    let rate = Rate::per_second(1).burst(1000);
    declare(&meter.store, |limits| (limits.ordered, limits.group_rate) = (true, Some(rate))).await;
    meter.one_of_each_in_a_group().await;
    meter.session.run("VACUUM FULL ANALYZE dq.messages, dq.turns, dq.permits, dq.groups, dq.totals").await;
    for _ in 0..7 {
        meter.one_of_each_in_a_group().await;
    }

    // Groups that are full, one that is paused and has the oldest messages, and groups that are not due yet.
    meter.store.limits(&topic(), &LimitsUpdate::Pause(group("blocked"))).await.unwrap();
    let puts = numbered(0..4 * COUNT, |_| past(0)).into_iter().zip(0..).map(|(mut put, n)| match n / COUNT {
        0 | 1 => in_group(format_args!("full {}", n % COUNT), put),
        2 => in_group("blocked", put),
        _ => {
            put.due = When::After(HOUR);
            in_group(format_args!("later {n}"), put)
        }
    });
    put_all(&meter.store, &Vec::from_iter(puts)).await;
    let mut running = 0;
    while running < COUNT {
        running += claim(&meter.store, claim_of(1000)).await.records.len() as u64;
    }
    // The marks follow a claim or two behind.
    for _ in 0..6 {
        takes(&meter.store, &[]).await;
    }
    for (call, pages) in meter.one_of_each_in_a_group().await {
        assert!(pages < 200, "{call} touched {pages} pages");
    }
}

#[tokio::test]
async fn groups_cost_no_more_as_a_snapshot_gets_older() {
    let mut meter = Meter::start().await;
    declare(&meter.store, |limits| limits.ordered = true).await;
    let mut reader = Session::open(&meter.server.url()).await;
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").await;
    meter.rounds(0..100).await;
    let early = meter.rounds(100..200).await;
    meter.rounds(200..700).await;
    let late = meter.rounds(700..800).await;
    println!("pages for a message in a group: {early} after 1,000 messages, {late} after 7,000");
    assert!(late < early * 3 / 2, "{early} pages a message at first, and {late} later");
}
