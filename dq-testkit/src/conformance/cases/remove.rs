use crate::conformance::kit::*;

const DELETED: Removed = Removed::Deleted { was_running: false };

cases!(
    use __remove_tests;

    /// `remove` deletes a record wherever it stands, says whether there was one, and it is never claimed.
    async fn deletes_exactly_what_it_names(kit: Kit) {
        kit.put_all((0..1000).map(|at| due_at(at, past(at)))).await;
        let names = ["999", "unknown", "0", "500"];
        let results = kit.remove_all(Shelf::Live, names.map(|name| Remove::new(id(name)))).await;
        assert_eq!(results, [DELETED, Removed::Absent, DELETED, DELETED]);
        assert_eq!(kit.remove(Shelf::Live, "500").await, Removed::Absent);
        let rest = kit.claim(1000).await;
        assert_eq!(rest.len(), 997);
        assert!(!ids(&rest).iter().any(|name| names.contains(name)), "a removed record was claimed");
    }

    /// `remove` deletes leased records too, for good, and says whether the lease was live.
    async fn deletes_leased_records(kit: Kit) {
        let held = kit.running("running").await;
        kit.apply(&kit.running("assigned").await, assign("other", HOUR)).await;
        kit.abandon(&kit.running("abandoned").await).await;
        for (name, was_running) in [("running", true), ("assigned", true), ("abandoned", false)] {
            assert_eq!(kit.remove(Shelf::Live, name).await, Removed::Deleted { was_running }, "for {name:?}");
        }
        assert_eq!(kit.settle(settlement(&held, wait_until(past(0)))).await.value, Settled::Stale);
        let claimed = kit.claim_with(&request_by("other", 10, HOUR)).await.value;
        assert_eq!((claimed.records, claimed.next), (vec![], None));
        assert_eq!(kit.stats().await, Stats::default());
    }

    /// A removal with a version deletes only a record that has its stamp, revision and token, on either shelf.
    async fn honours_the_version(kit: Kit) {
        for (shelf, record) in [(Shelf::Parked, kit.park("a").await), (Shelf::Live, kit.running("b").await)] {
            let with = |version| [Remove::new(record.id.clone()).with_version(version)];
            let Version { stamp, revision, token, .. } = record.version();
            for wrong in [
                Version::new(Stamp(stamp.0 ^ 1), revision, token),
                Version::new(Stamp(0), revision, token),
                Version::new(stamp, revision + 1, token),
                Version::new(stamp, revision, token.xor(Some(Token(0)))),
                Version::new(stamp, revision, Some(Token(token.map_or(1, |token| token.0 ^ 1)))),
            ] {
                assert_eq!(kit.remove_all(shelf, with(wrong)).await, [Removed::Absent], "for {wrong:?}");
            }
            assert_eq!(kit.list(shelf).await, std::slice::from_ref(&record));
            let was_running = shelf == Shelf::Live;
            assert_eq!(
                kit.remove_all(shelf, with(record.version())).await,
                [Removed::Deleted { was_running }]
            );
            assert_eq!(kit.list(shelf).await, []);
        }
    }

    /// A removal touches only its own shelf.
    async fn keeps_to_its_shelf(kit: Kit) {
        kit.park("a").await;
        let live = kit.running("a").await;
        assert_eq!(kit.remove(Shelf::Parked, "a").await, DELETED);
        assert_eq!(kit.remove(Shelf::Parked, "a").await, Removed::Absent);
        assert_eq!(kit.live("a").await, live);
        let parked = kit.park("b").await;
        assert_eq!(kit.remove(Shelf::Live, "b").await, Removed::Absent);
        assert_eq!(kit.list(Shelf::Parked).await, [parked]);
    }
);
