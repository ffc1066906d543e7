use std::time::Duration;

use futures::future::join_all;

use crate::conformance::history::*;

fn numbered(numbers: std::ops::Range<u64>) -> Vec<NewEntry> {
    numbers.map(|number| entry(number % 7, number)).collect()
}

fn cancelled(name: &str, group: Option<Group>) -> NewEntry {
    NewEntry::new(id(name), group, Bytes::new())
}

cases!(
    use __entries_tests;

    /// Nothing is entered until a retention is declared, and the last declaration holds for that topic alone.
    async fn are_off_by_default(kit: Kit) {
        if kit.lacks_history().await {
            return;
        }
        kit.settle(ack(&kit.running("a").await).with_entries(vec![entry("a", "early")])).await;
        kit.put(overdue("b")).await;
        kit.remove_all(Shelf::Live, [Remove::cancel(id("b"))]).await;
        kit.add([entry("c", "early")]).await;
        assert_eq!(kit.history(HistoryUpdate::Read).await.value.retention, Retention::OFF);

        kit.keep(Retention::new(HOUR, 5)).await;
        kit.keep(Retention::new(36_500 * 24 * HOUR, Retention::MAX_LIMIT)).await;
        assert_eq!(kit.history(HistoryUpdate::Read).await.value.retention.limit, Retention::MAX_LIMIT);
        assert_eq!((kit.entered().await, kit.trim().await), (Vec::new(), None));
        kit.add([entry("c", "kept")]).await;
        assert_eq!(kit.entered().await, [entry("c", "kept")]);
        assert_eq!(kit.on("other").history(HistoryUpdate::Read).await.value.retention, Retention::OFF);
        assert_eq!(kit.on("other").entered().await, []);
        assert_eq!(kit.topics(10).await, [kit.topic().clone()], "reading must not list a topic");
    }

    /// A topic with a retention is listed, and its claims say what that is.
    async fn claims_tell_the_retention(kit: Kit) {
        if kit.lacks_history().await {
            return;
        }
        kit.keep(plenty()).await;
        assert_eq!(kit.topics(10).await, [kit.topic().clone()]);
        assert_eq!(kit.claim_with(&request(0)).await.value.retention, plenty());
        kit.put_all(["a", "b"].map(overdue)).await;
        assert_eq!(kit.claim_with(&request(1)).await.value.retention, plenty());
        if !kit.lacks_groups().await {
            kit.put_grouped(&["g1", "g2"]).await;
            assert_eq!(kit.claim_with(&request(1)).await.value.retention, plenty());
        }
        kit.set_paused(true).await;
        assert_eq!(kit.claim_with(&request(0)).await.value.retention, plenty());
        kit.set_paused(false).await;
        kit.keep(Retention::OFF).await;
        assert_eq!(kit.claim_with(&request(1)).await.value.retention, Retention::OFF);
    }

    /// A settlement appends its entries if it applies, with the store's time, and a stale one appends none.
    async fn go_with_settlements(kit: Kit) {
        if kit.lacks_history().await {
            return;
        }
        kit.keep(plenty()).await;
        let mut expected = Vec::new();
        let has_groups = !kit.lacks_groups().await;
        for is_grouped in [false, has_groups] {
            for action in [Action::Remove, wait_until(future(0)), assign("other", HOUR)] {
                let name = format!("r{}", expected.len());
                kit.put(if is_grouped { in_group(&name, overdue(&name)) } else { overdue(&name) }).await;
                let held = kit.claim(1).await.remove(0);
                let entries = vec![entry(&name, "first"), entry("another id", "second")];
                let terms = is_grouped.then(|| Box::new(terms_of(&held)));
                let result = settlement(&held, action).with_terms(terms).with_entries(entries.clone());
                let now = kit.settle(result.clone()).await.now;
                assert_eq!(kit.settle(result).await.value, Settled::Stale);
                expected.extend(entries.into_iter().map(|entry| StoredEntry::new(now, entry)));
            }
        }
        assert_eq!(kit.entries(None, 100).await, expected);

        let (held, other) = (kit.running("x").await, kit.running("y").await);
        let stale = Settlement::new(id("z"), Token(1), Action::Remove);
        let all = [parking(&held), stale, ack(&other)];
        kit.settle_all(all.map(|one| one.clone().with_entries(vec![entry("last", &one.id)]))).await;
        let mut last: Vec<_> =
            kit.entries(Some("last"), 9).await.into_iter().map(|one| one.entry.data).collect();
        last.sort();
        assert_eq!(last, ["x", "y"]);
    }

    /// A cancel that deletes a live record is entered with that record's group. No other removal is.
    async fn go_with_cancels(kit: Kit) {
        if kit.lacks_history().await {
            return;
        }
        kit.keep(plenty()).await;
        let parked = kit.park("parked").await;
        kit.running("running").await;
        kit.put_all(["waiting", "removed", "changed"].map(|name| due_at(name, future(0)))).await;
        kit.remove_all(Shelf::Parked, [Remove::cancel(parked.id)]).await;
        let changed = Remove::cancel(id("changed")).with_version(Version::new(Stamp(1), 0, None));
        let absent = Remove::cancel(id("absent"));
        kit.remove_all(
            Shelf::Live,
            [absent, changed, Remove::new(id("removed")), Remove::cancel(id("waiting"))],
        )
        .await;
        kit.remove_all(Shelf::Live, [Remove::cancel(id("running"))]).await;
        let mut expected = vec![cancelled("waiting", None), cancelled("running", None)];
        if !kit.lacks_groups().await {
            kit.put_grouped(&["g1"]).await;
            kit.remove_all(Shelf::Live, [Remove::cancel(id("g1"))]).await;
            expected.push(cancelled("g1", Some(group("g"))));
        }
        assert_eq!(kit.entered().await, expected);
    }

    /// Entries come newest first in pages of any size, for the topic or for one id, exactly as they were given.
    async fn come_in_pages(kit: Kit) {
        if kit.lacks_history().await {
            return;
        }
        kit.keep(plenty()).await;
        let bytes = Bytes::from_iter((0..=255).cycle().take(2048));
        let odd = NewEntry::new(id(format!("{:é<250}", "1 '\"\\%{,}")), Some(group(" *:é ")), bytes);
        let all = [numbered(0..30), vec![odd.clone()], numbered(30..40)];
        for batch in all.clone() {
            kit.add(batch).await;
        }
        for (name, page_size) in
            [(None, 1), (None, 7), (Some("1"), 1), (Some("1"), 100), (Some(odd.id.as_str()), 2)]
        {
            let read: Vec<_> = kit.entries(name, page_size).await.into_iter().map(|one| one.entry).collect();
            let wanted = all.concat().into_iter().filter(|entry| name.is_none_or(|name| entry.id == name));
            assert_eq!(read, Vec::from_iter(wanted), "for {name:?} in pages of {page_size}");
        }
        assert_eq!(kit.entries(Some("unknown"), 5).await, []);
        let page = PageRequest::first(5).after(Cursor::new("no cursor"));
        assert!(kit.store().entries(kit.topic(), None, &page).await.is_err(), "a bad cursor must be refused");
    }

    /// Calls that append keep the history near its limit, and trims bring it there. The oldest go first.
    async fn are_bounded_by_number(kit: Kit) {
        if kit.lacks_history().await {
            return;
        }
        kit.keep(Retention::new(HOUR, 10)).await;
        for start in (0..4000).step_by(200) {
            kit.add(numbered(start..start + 200)).await;
        }
        let kept = kit.entered().await;
        assert!(kept.len() <= 10 + MAX_BATCH + 200, "{} entries are kept under a limit of 10", kept.len());
        assert!(kept.ends_with(&numbered(3990..4000)), "the latest entries must be kept");
        kit.trim().await;
        assert_eq!(kit.entered().await, numbered(3990..4000));
        assert_eq!(kit.entries(Some("3"), 1).await.len(), 1, "an id's entries must be trimmed too");

        kit.keep(Retention::new(HOUR, 3)).await;
        kit.trim().await;
        assert_eq!(kit.entered().await, numbered(3997..4000));
    }

    /// An entry that is too old is not read, and a trim deletes it and tells when the next will be.
    async fn are_bounded_by_age(kit: Kit) {
        if kit.lacks_history().await {
            return;
        }
        kit.keep(plenty()).await;
        kit.add(numbered(0..1000)).await;
        let added = kit.add(numbered(1000..2000)).await;
        let first = kit.entries(Some("0"), MAX_BATCH).await[0].at;
        assert_eq!(kit.trim().await, Some(first + plenty().age));

        kit.keep(Retention::new(Duration::from_millis(1), 5000)).await;
        kit.outlast(added).await;
        assert_eq!((kit.entered().await, kit.entries(Some("0"), 9).await), (Vec::new(), Vec::new()));
        assert_eq!(kit.trim().await, None);
        kit.keep(plenty()).await;
        kit.add([entry(0, "new")]).await;
        assert_eq!(kit.entered().await, [entry(0, "new")]);
        assert_eq!(kit.entries(Some("0"), 9).await.len(), 1);
    }

    /// Once a history is turned off, nothing of it is read, and trims delete it.
    async fn go_when_turned_off(kit: Kit) {
        if kit.lacks_history().await {
            return;
        }
        kit.keep(plenty()).await;
        kit.add(numbered(0..20)).await;
        kit.keep(Retention::OFF).await;
        assert_eq!((kit.entered().await, kit.trim().await), (Vec::new(), None));
        kit.keep(plenty()).await;
        assert_eq!(kit.entered().await, []);
    }

    /// Writers and trims that race lose no entry within the limit, and keep none beyond it.
    async fn survive_races(kit: Kit) {
        if kit.lacks_history().await {
            return;
        }
        kit.keep(Retention::new(HOUR, 150)).await;
        let write = async |writer: u64| {
            for number in 0..10 {
                kit.add((0..5).map(|part| entry(writer, number * 5 + part))).await;
                kit.history(HistoryUpdate::Trim).await;
            }
        };
        join_all((0..3).map(write)).await;
        for writer in ["0", "1", "2"] {
            let own: Vec<_> = kit.entries(Some(writer), 20).await.into_iter().map(|one| one.entry).collect();
            assert_eq!(own, Vec::from_iter((0..50).map(|number| entry(writer, number))));
        }
        join_all((3..7).map(write)).await;
        kit.trim().await;
        assert_eq!(kit.entered().await.len(), 150);
    }
);
