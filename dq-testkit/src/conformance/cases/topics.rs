use crate::conformance::kit::*;

cases!(
    use __topics_tests;

    /// An unknown topic is just empty.
    async fn an_unknown_topic_is_empty(kit: Kit) {
        for shelf in [Shelf::Live, Shelf::Parked] {
            assert_eq!(kit.get(shelf, "a").await, None);
            assert_eq!(kit.list(shelf).await, []);
            assert_eq!(kit.remove(shelf, "a").await, Removed::Absent);
        }
        assert_eq!(kit.claim(10).await, []);
        assert_eq!(kit.stats().await, Stats::default());
        assert_eq!(kit.nodes(NodeUpdate::Read).await.value, []);
    }

    /// Topics are independent, even when they share ids and one's name begins with another's.
    async fn are_independent(kit: Kit) {
        let held = kit.running("a").await;
        for name in ["order", "orders:", "orders:parked", "orders#1", "Orders", "orders "] {
            let other = kit.on(name);
            assert_eq!(other.settle(ack(&held)).await.value, Settled::Stale, "in {name:?}");
            assert_eq!(other.stats().await, Stats::default(), "in {name:?}");
            other.park("a").await;
            assert_eq!(other.remove(Shelf::Live, "a").await, Removed::Absent, "in {name:?}");
            other.put(overdue("b")).await;
            other.set_paused(true).await;
        }
        assert_eq!(kit.list(Shelf::Live).await, [held]);
        assert_eq!(kit.list(Shelf::Parked).await, []);
        kit.running("c").await;
    }

    /// Topics are listed once each, in the order of their bytes, whatever the size of the pages.
    async fn are_listed_in_byte_order(kit: Kit) {
        let names =
            [" z", "10", "9", "B", "Z", "_x", "a", "a b", "a#1", "a-b", "aa", "é", "订单", "\u{ff5e}", "🦀"];
        for name in names.iter().rev() {
            kit.on(name).put_all([overdue("a"), overdue("b")]).await;
        }
        for page_size in [1, 4, names.len(), 1000] {
            assert_eq!(kit.topics(page_size).await, names, "in pages of {page_size}");
        }
    }

    /// A topic is listed once it has had a record or a pause, and stays so when it is empty again.
    async fn stay_listed(kit: Kit) {
        let (emptied, resumed) = (kit.on("emptied"), kit.on("resumed"));
        emptied.apply(&emptied.running("a").await, Action::Remove).await;
        kit.on("paused").set_paused(true).await;
        resumed.set_paused(true).await;
        resumed.set_paused(false).await;
        assert_eq!(kit.topics(10).await, ["emptied", "paused", "resumed"]);
    }

    /// Looking at a topic, claiming from it or announcing a node does not list it.
    async fn are_not_made_by_looking(kit: Kit) {
        let _watching = kit.store().watch(kit.topic());
        kit.claim(10).await;
        kit.stats().await;
        kit.list(Shelf::Live).await;
        kit.remove(Shelf::Live, "a").await;
        kit.nodes(NodeUpdate::Announce { entry: NodeEntry::new(node(ME), Bytes::new()), lifetime: HOUR })
            .await;
        assert_eq!(kit.topics(10).await, [] as [&str; 0]);
    }

    /// A paused topic gives no records, not even assignments or ended leases, and no next time, until it is resumed.
    async fn a_pause_stops_claims(kit: Kit) {
        let (assigned, abandoned) = (kit.running("assigned").await, kit.running("abandoned").await);
        kit.apply(&assigned, assign(ME, HOUR)).await;
        kit.abandon(&abandoned).await;
        kit.put_all([overdue("due"), due_at("far", future(0))]).await;
        kit.set_paused(true).await;
        for request in [request(10), request(0), request(10).with_scope(Scope::Assigned)] {
            let claimed = kit.claim_with(&request).await.value;
            assert_eq!((claimed.records, claimed.next), (vec![], None), "for {request:?}");
        }
        kit.set_paused(false).await;
        assert_eq!(sorted_ids(&kit.claim(10).await), ["abandoned", "assigned", "due"]);
    }

    /// Every call but `claim` works while a topic is paused.
    async fn a_pause_stops_nothing_else(kit: Kit) {
        let held = kit.running("a").await;
        kit.set_paused(true).await;
        kit.apply(&held, Action::Extend { lease: HOUR }).await;
        kit.apply_all(&[held], parking).await;
        kit.put_all([overdue("b"), overdue("c")]).await;
        assert_eq!(kit.remove(Shelf::Live, "b").await, Removed::Deleted { was_running: false });
        assert_eq!(ids(&kit.list(Shelf::Live).await), ["c"]);
        let stats = kit.stats().await;
        assert_eq!([stats.due, stats.parked], [1, 1]);
    }

    /// A topic can be paused before it exists, and stays paused when it is emptied.
    async fn a_pause_needs_no_records(kit: Kit) {
        kit.set_paused(true).await;
        for _ in 0..2 {
            kit.put(overdue("a")).await;
            assert_eq!(kit.claim(10).await, []);
            kit.remove(Shelf::Live, "a").await;
            assert!(kit.stats().await.paused, "the pause is gone");
        }
    }

    /// Pauses do not nest: the last call decides, and `stats` shows it.
    async fn the_last_pause_or_resume_decides(kit: Kit) {
        for paused in [false, true, true, false, false, true] {
            kit.set_paused(paused).await;
            assert_eq!(kit.stats().await.paused, paused);
        }
    }
);
