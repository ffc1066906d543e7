use dq_core::store::Wanted;

use crate::conformance::kit::*;

/// Leaves the records `0..count` on `shelf`, all due at the same time or nearly.
async fn fill(kit: &Kit, shelf: Shelf, count: u64) {
    kit.put_all((0..count).map(overdue)).await;
    if shelf == Shelf::Parked {
        for _ in 0..count.div_ceil(MAX_BATCH as u64) {
            kit.apply_all(&kit.claim(MAX_BATCH).await, parking).await;
        }
    }
}

/// Reads the live or parked shelf in pages of seven, calling `between` with each page.
async fn read_slowly(kit: &Kit, shelf: Shelf, between: impl AsyncFn(&[Record])) -> Vec<Record> {
    let (mut request, mut all) = (PageRequest::first(7), Vec::new());
    for _ in 0..1000 {
        let page = kit.page(shelf, &request).await;
        between(&page.items).await;
        all.extend(page.items);
        let Some(cursor) = page.next else { return all };
        request = request.after(cursor);
    }
    panic!("the listing does not end");
}

cases!(
    use __list_tests;

    /// Records without a lease are listed earliest due time first, whatever the size of the pages.
    async fn is_in_order_of_due_time(kit: Kit) {
        let times = [
            Timestamp::from_millis(9),
            Timestamp::from_millis(10),
            past(0),
            past(1),
            future(0),
            Timestamp::MAX,
        ];
        let puts = Vec::from_iter(
            ["f", "a", "e", "b", "d", "c"].into_iter().zip(times).map(|(name, due)| due_at(name, due)),
        );
        kit.put_all(puts.iter().rev().cloned()).await;
        for limit in [1, 2, 5, 6, 7] {
            let listed = kit.pages(Shelf::Live, PageRequest::first(limit)).await.concat();
            assert_eq!(listed, Vec::from_iter(puts.iter().map(written)), "in pages of {limit}");
        }
    }

    /// Parked copies are listed in the order of the times when they were parked.
    async fn has_parked_copies_oldest_first(kit: Kit) {
        let mut parked = Vec::new();
        for name in ["c", "a", "b"] {
            let copy = kit.park(name).await;
            kit.outlast(copy.due).await;
            parked.push(copy);
        }
        assert_eq!(kit.pages(Shelf::Parked, PageRequest::first(2)).await.concat(), parked);
    }

    /// Records with a lease are listed too, once each, just as `get` gives them.
    async fn includes_leased_records(kit: Kit) {
        kit.put_all((0..20).map(|at| due_at(at, past(at / 4)))).await;
        let held = kit.claim(12).await;
        kit.apply_all(&held[..4], |held| settlement(held, assign("other", HOUR))).await;
        kit.abandon(&held[4]).await;
        for limit in [1, 5, 100] {
            let listed = kit.pages(Shelf::Live, PageRequest::first(limit)).await.concat();
            assert_each_once(&listed, 20);
            for record in listed.into_iter().filter(|_| limit == 5) {
                assert_eq!(kit.live(record.id.as_str()).await, record);
            }
        }
    }

    /// A listing gives every record that it wants, once, whatever else it leaves out.
    async fn gives_all_that_is_wanted(kit: Kit) {
        kit.put_all((0..30).map(|at| due_at(at, if at < 20 { past(at / 2) } else { future(at) }))).await;
        let held = kit.claim(7).await;
        kit.abandon(&held[6]).await;
        let all = kit.pages(Shelf::Live, PageRequest::first(100)).await.concat();
        let ranges =
            [past(2)..=past(5), past(9)..=future(22), future(29)..=Timestamp::MAX, past(5)..=past(4)];
        for (wanted, limit) in
            ranges.map(Wanted::DueIn).into_iter().chain([Wanted::Leased]).zip([1, 3, 2, 5, 2])
        {
            let is_wanted = |record: &&Record| match &wanted {
                Wanted::DueIn(times) => times.contains(&record.due),
                _ => record.lease.is_some(),
            };
            let mut request = PageRequest::first(limit);
            request.wanted = wanted.clone();
            let listed = kit.pages(Shelf::Live, request).await.concat();
            let [listed, expected] = [&listed, &all].map(|records| {
                let mut ids = Vec::from_iter(records.iter().filter(is_wanted).map(|record| &record.id));
                ids.sort();
                ids
            });
            assert_eq!(listed, expected, "of {wanted:?}");
        }
    }

    /// Paging gives each record once, even among thousands with the same due time, on either shelf.
    async fn pages_through_thousands_of_ties(kit: Kit) {
        for shelf in [Shelf::Parked, Shelf::Live] {
            fill(&kit, shelf, 2500).await;
            assert_each_once(&kit.pages(shelf, PageRequest::first(333)).await.concat(), 2500);
        }
    }

    /// A record that does not change appears exactly once, even if all before it are removed between pages.
    async fn survives_removals_between_pages(kit: Kit) {
        for shelf in [Shelf::Parked, Shelf::Live] {
            fill(&kit, shelf, 40).await;
            let discard = async |page: &[Record]| {
                kit.remove_all(shelf, page.iter().map(|record| Remove::new(record.id.clone()))).await;
            };
            assert_each_once(&read_slowly(&kit, shelf, discard).await, 40);
        }
    }

    /// A record that does not change appears exactly once, even if others are put ahead of it between pages.
    async fn survives_puts_between_pages(kit: Kit) {
        kit.put_all((0..40).map(|at| due_at(at, past(1)))).await;
        let intrude = async |_: &[Record]| _ = kit.put(overdue(format_args!("new-{}", unique()))).await;
        let mut listed = read_slowly(&kit, Shelf::Live, intrude).await;
        listed.retain(|record| record.due == past(1));
        assert_each_once(&listed, 40);
    }

    /// A page gets no further record once its bodies and states add up to the byte limit. The first is added regardless.
    async fn honours_the_byte_limit(kit: Kit) {
        for shelf in [Shelf::Parked, Shelf::Live] {
            fill(&kit, shelf, 10).await;
            for max_bytes in [1, 100] {
                let pages = kit.pages(shelf, PageRequest::first(100).with_max_bytes(max_bytes)).await;
                for page in &pages {
                    let before_last: usize =
                        page.iter().rev().skip(1).map(|record| record.body.len() + record.state.len()).sum();
                    assert!(
                        before_last < max_bytes,
                        "a page went on after {before_last} of {max_bytes} bytes"
                    );
                }
                assert_each_once(&pages.concat(), 10);
            }
        }
    }

    /// A store refuses a cursor that it cannot read, for good.
    async fn refuses_a_foreign_cursor(kit: Kit) {
        kit.put(overdue("a")).await;
        for text in ["not a cursor", "?\0'é"] {
            let request = PageRequest::default().after(Cursor::new(text));
            let reply = crate::patient::call(|| kit.store().list(kit.topic(), Shelf::Live, &request)).await;
            assert!(reply.as_ref().is_err_and(|error| !error.is_transient()), "{text:?} gave {reply:?}");
        }
        assert_eq!(ids(&kit.list(Shelf::Live).await), ["a"]);
    }
);
