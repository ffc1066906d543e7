use crate::conformance::history::*;

fn placed(name: &str, place: Place, put: Put) -> Put {
    put.with_grouping(
        Grouping::new(Some(group(name)), Priority::Normal).map(|one| one.with_place(Some(place))),
    )
}

cases!(
    use __upkeep_tests;

    /// Each span ahead counts the waiting records that fall due in it, and stops only at the cap.
    async fn stats_count_ahead(kit: Kit) {
        kit.running("running").await;
        let after = |(at, minutes): (usize, u32)| message(at, When::After(HOUR / 60 * minutes));
        let mut puts: Vec<_> = [30, 31, 32, 150, 151, 500].into_iter().enumerate().map(after).collect();
        if !kit.lacks_groups().await {
            puts[1] = in_group("g", puts[1].clone());
            puts[5] = in_group("g", puts[5].clone());
        }
        kit.put_all(puts.into_iter().chain([overdue("due")])).await;
        let request = |cap| StatsRequest::new(cap).with_ahead(vec![HOUR, 2 * HOUR, 3 * HOUR]).with_details();
        let stats = kit.stats_with(request(100)).await;
        assert!(stats.ahead.is_empty() || stats.ahead == [3, 0, 2], "{stats:?}");
        let latest = kit.live("5").await.due;
        assert!(stats.latest_due.is_none_or(|due| due == latest), "{stats:?}");
        for cap in [0, 2, 4] {
            let stats = kit.stats_with(request(cap)).await;
            for (count, real) in stats.ahead.iter().zip([3, 0, 2]) {
                assert!(*count == real || (!count.is_exact() && count.get() <= real), "{stats:?}");
            }
            let counted: u64 = stats.ahead.iter().map(|count| count.get()).sum();
            assert!(stats.ahead.is_empty() || counted >= cap, "with a cap of {cap}: {stats:?}");
            assert!(stats.latest_due.is_none_or(|due| due == latest), "{stats:?}");
        }
    }

    /// One group is read as the listing of all shows it.
    async fn a_group_is_read_alone(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.put_grouped(&["a1", "a2", "c1"]).await;
        kit.claim(1).await;
        kit.limits(LimitsUpdate::Pause(group("d"))).await;
        let all = kit.groups().await;
        for name in ["a", "b", "c", "d", "e"].map(group) {
            let read = crate::patient::call(|| kit.store().group(kit.topic(), &name)).await;
            assert_eq!(answer("group", read).value.as_ref(), all.iter().find(|state| state.group == name));
        }
    }

    /// Lines are read in the order of their places, whatever is running or waits for a retry, and nothing else is.
    async fn lines_come_in_order(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| limits.ordered = true).await;
        kit.put_grouped(&["a3", "b2", "a1", "b3", "a2", "b1"]).await;
        let held = kit.takes(&["a3", "b2"]).await;
        kit.retry_at(&held[0], future(0)).await;
        let with =
            |name: Option<&str>, put: Put| put.with_grouping(Grouping::new(name.map(group), Priority::Low));
        let others = [overdue("plain"), with(Some("a"), overdue("a-low")), with(None, overdue("low"))];
        kit.put_all(others.into_iter().chain([in_group("a a", overdue("other"))])).await;

        for first in [PageRequest::first(1), PageRequest::first(2), PageRequest::first(99).with_max_bytes(1)]
        {
            let line = |records: &[Record], name: &str| -> Vec<String> {
                let is_in_it =
                    |one: &&Record| one.group() == Some(&group(name)) && one.priority() == Priority::Normal;
                records.iter().filter(is_in_it).map(|one| one.id.to_string()).collect()
            };
            let pages = kit.lines(None, first.clone()).await;
            assert!(first.max_bytes > 1 || pages.iter().all(|page| page.len() <= 1), "a page is too large");
            let all = pages.concat();
            assert_eq!(sorted_ids(&all), ["a-low", "a1", "a2", "a3", "b1", "b2", "b3", "low", "other"]);
            assert_eq!([line(&all, "a"), line(&all, "b")], [["a3", "a1", "a2"], ["b2", "b3", "b1"]]);
            for record in &all {
                assert_eq!(*record, kit.live(record.id.as_str()).await);
            }
            let of_a = kit.lines(Some("a"), first.clone()).await.concat();
            assert_eq!(
                (sorted_ids(&of_a), line(&of_a, "a")),
                (vec!["a-low", "a1", "a2", "a3"], line(&all, "a"))
            );
            assert_eq!(ids(&kit.lines(Some("b"), first.clone()).await.concat()), ["b2", "b3", "b1"]);
            assert_eq!(kit.lines(Some("none"), first).await.concat(), []);
        }
    }

    /// A line's listing goes on rightly after the records of its earlier pages were removed.
    async fn lines_outlast_removals(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.put_all((0..25).map(|number| in_group("g", overdue(number)))).await;
        kit.claim(4).await;
        let (mut request, mut seen, name) = (Some(PageRequest::first(3)), Vec::new(), group("g"));
        while let Some(current) = request {
            let read = crate::patient::call(|| kit.store().lines(kit.topic(), Some(&name), &current)).await;
            let page = answer("lines", read).value;
            kit.remove_all(Shelf::Live, page.items.iter().map(|record| Remove::new(record.id.clone()))).await;
            seen.extend(page.items);
            request = page.next.map(|cursor| current.after(cursor));
        }
        assert_each_once(&seen, 25);
    }

    /// A new place is behind one that came from another store, on either shelf.
    async fn new_places_follow_imported_ones(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let sequence_of = async |name: &str| kit.live(name).await.grouping.unwrap().place.unwrap().sequence;
        let high = Place::MAX_COUNTED - (1 << 40);
        kit.put(placed("g", Place::new(past(0), high), overdue("imported"))).await;
        kit.put(in_group("g", overdue("new"))).await;
        assert_eq!(sequence_of("imported").await, high);
        assert_eq!(ids(&kit.claim(2).await), ["imported", "new"]);
        if !kit.lacks_put_parked().await {
            kit.put_parked(&[placed("g", Place::new(past(0), high + (1 << 30)), overdue("parked"))]).await;
            kit.put(in_group("g", overdue("newer"))).await;
            assert!(sequence_of("newer").await > high + (1 << 30));
        }
    }

    /// Parked copies can be written, and are then like any others.
    async fn parked_copies_can_be_put(kit: Kit) {
        if kit.lacks_put_parked().await {
            return;
        }
        assert!(kit.topics(9).await.is_empty(), "writing nothing must not list a topic");
        let mut puts = vec![due_at("b", past(2)), due_at("a", past(3)), due_at("c", past(1))];
        puts[2].body = Bytes::from_iter(0..=255);
        if !kit.lacks_groups().await {
            puts[0] = placed("g", Place::new(past(0), 77), puts[0].clone());
        }
        kit.put_parked(&[due_at("a", past(0))]).await;
        kit.put_parked(&puts).await;
        let expected = [2, 0, 1].map(|at| {
            let mut record = written(&puts[at]);
            record.grouping.clone_from(&puts[at].grouping);
            record
        });
        assert_eq!(kit.list(Shelf::Parked).await, expected);
        assert_eq!((kit.stats().await.parked.get(), kit.claim(9).await), (3, Vec::new()));
        assert_eq!(kit.topics(9).await, [kit.topic().clone()]);
        let remove = Remove::new(id("b")).with_version(expected[1].version());
        assert_eq!(kit.remove_all(Shelf::Parked, [remove]).await, [Removed::Deleted { was_running: false }]);
    }

    /// A purge leaves nothing of its topic but the nodes, and touches no other topic.
    async fn a_purge_leaves_nothing(kit: Kit) {
        if kit.lacks_purge().await {
            return;
        }
        let (has_groups, has_history) = (!kit.lacks_groups().await, !kit.lacks_history().await);
        let other = kit.on("orders2");
        for kit in [&kit, &other] {
            kit.park("parked").await;
            kit.apply(&kit.running("assigned").await, assign("other", HOUR)).await;
            if has_history {
                kit.keep(plenty()).await;
                kit.add((0..1000).map(|number| entry(number, "data"))).await;
            }
            if has_groups {
                kit.declare(|limits| (limits.ordered, limits.total_concurrency) = (true, Some(3))).await;
                kit.put_grouped(&["a1", "a2", "b1"]).await;
                let held = kit.takes(&["a1", "b1"]).await;
                kit.limits(LimitsUpdate::Pause(group("c"))).await;
                kit.end(&held[1], wait_until(past(0)), |terms| terms.throttle = Some(Throttle::Group(HOUR)))
                    .await;
            }
        }
        let held = kit.running("running").await;
        kit.put_all((0..2500).map(|number| due_at(number, future(number)))).await;
        kit.set_paused(true).await;
        let node = NodeEntry::new(node(ME), "alive".into());
        kit.nodes(NodeUpdate::Announce { entry: node.clone(), lifetime: HOUR }).await;
        let before = other.list(Shelf::Live).await;

        assert_eq!(kit.purge().await, 2503 + if has_groups { 3 } else { 0 });
        assert_eq!((kit.stats().await, kit.purge().await), (Stats::default(), 0));
        assert_eq!(kit.settle(ack(&held)).await.value, Settled::Stale);
        assert_eq!(kit.claim_with(&request_by("other", 9, HOUR)).await.value.records, []);
        assert_eq!(kit.nodes(NodeUpdate::Read).await.value, [node]);
        assert_eq!(
            (kit.topics(9).await, other.list(Shelf::Live).await),
            (vec![other.topic().clone()], before)
        );
        if has_history {
            assert_eq!(kit.history(HistoryUpdate::Read).await.value.retention, Retention::OFF);
            kit.keep(plenty()).await;
            assert_eq!((kit.entered().await.len(), other.entered().await.len()), (0, 1000));
        }
        if has_groups {
            assert_eq!(kit.limits(LimitsUpdate::Read(None)).await, StoredLimits::default());
            assert_eq!((kit.groups().await.len(), other.groups().await.len()), (0, 3));
            kit.put_grouped(&["a1", "a2", "b1", "c1"]).await;
            kit.takes(&["a1", "a2", "b1", "c1"]).await;
        }
    }

    /// A topic that was purged works again, also for a client that had used it before, and is listed again.
    async fn a_purged_topic_starts_afresh(kit: Kit) {
        if kit.lacks_purge().await {
            return;
        }
        let has_groups = !kit.lacks_groups().await;
        for is_grouped in [false, has_groups, false, has_groups] {
            kit.put(if is_grouped { in_group("g", overdue("a")) } else { overdue("a") }).await;
            assert_eq!(kit.topics(9).await, [kit.topic().clone()]);
            let held = kit.takes(&["a"]).await.remove(0);
            if is_grouped {
                kit.end(&held, wait_until(past(0)), |terms| terms.throttle = Some(Throttle::Topic(HOUR)))
                    .await;
            }
            assert_eq!((kit.purge().await, kit.topics(9).await), (1, Vec::new()));
        }
    }
);
