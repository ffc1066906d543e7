use crate::conformance::groups::*;

/// Claims one record at a time and acknowledges it, until none is left.
async fn one_by_one(kit: &Kit) -> Vec<Record> {
    let mut taken = Vec::new();
    while let Some(record) = kit.claim(1).await.pop() {
        assert_eq!(kit.finish(&record).await, Settled::Applied);
        taken.push(record);
    }
    taken
}

cases!(
    use __lines_tests;

    /// A group's records are claimed by due time, and equal times in the order of their puts.
    async fn keep_the_order_of_puts(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let puts = [("z", 5), ("m", 5), ("first", 1), ("a", 5)];
        kit.put_all(puts.map(|(name, due)| in_group("g", due_at(name, past(due))))).await;
        kit.put(in_group("g", due_at("b", past(5)))).await;
        assert_eq!(ids(&one_by_one(&kit).await), ["first", "z", "m", "a", "b"]);
    }

    /// A record that has never been due blocks nothing, and `next` names its time.
    async fn a_delay_blocks_nothing(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| limits.ordered = true).await;
        kit.put_all([in_group("g", due_at("later", future(0))), in_group("g", overdue("now"))]).await;
        kit.finish(&kit.takes(&["now"]).await[0]).await;
        let reply = kit.claim_with(&request(10)).await;
        assert!(reply.value.records.is_empty(), "a record was taken early");
        assert!(reply.value.next.is_some_and(|next| next > reply.now && next <= future(0)), "{reply:?}");
    }

    /// In an ordered group a record that waits for another try keeps its place. Once it is removed the next can go.
    async fn a_retry_keeps_its_place(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| limits.ordered = true).await;
        kit.put_grouped(&["a1", "a2"]).await;
        kit.retry_at(&kit.takes(&["a1"]).await[0], past(9)).await;
        kit.retry_at(&kit.takes(&["a1"]).await[0], future(0)).await;
        kit.takes(&[]).await;
        kit.remove(Shelf::Live, "a1").await;
        kit.takes(&["a2"]).await;
    }

    /// A record that waits for anything else, or on a topic that is not ordered, takes a new place.
    async fn other_waits_take_a_new_place(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| limits.group_concurrency = Some(1)).await;
        kit.put_grouped(&["a1", "a2", "a3"]).await;
        kit.retry_at(&kit.takes(&["a1"]).await[0], future(0)).await;
        kit.declare(|limits| limits.ordered = true).await;
        kit.end(&kit.takes(&["a2"]).await[0], wait_until(future(0)), |_| {}).await;
        kit.takes(&["a3"]).await;
    }

    /// A parked copy has its record's place, and a put with that place returns there.
    async fn a_place_can_be_taken_again(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.put_grouped(&["a1", "a2"]).await;
        let held = kit.claim(1).await.remove(0);
        let terms = Some(Box::new(Terms::default()));
        assert_eq!(kit.settle(parking(&held).with_terms(terms)).await.value, Settled::Applied);
        let copy = kit.get(Shelf::Parked, "a1").await.expect("the parked copy is missing");
        assert_eq!(copy.grouping, held.grouping);
        kit.put(due_at("a1", past(9)).with_grouping(copy.grouping)).await;
        assert_eq!(ids(&one_by_one(&kit).await), ["a1", "a2"]);
    }

    /// A put that replaces a record moves it to its new group, or to none.
    async fn a_replacement_changes_the_group(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.limits(LimitsUpdate::Pause(group("a"))).await;
        kit.put_grouped(&["a1", "a2", "a3"]).await;
        kit.put_all([in_group("b", overdue("a1")), overdue("a2")]).await;
        let taken = kit.takes(&["a1", "a2"]).await;
        assert_eq!([taken[0].group(), taken[1].group()], [Some(&group("b")), None]);
    }

    /// Priorities are strict among what is due, however overdue the lower ones are.
    async fn priorities_are_strict(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let with = |put: Put, name: Option<&str>, priority| {
            put.with_grouping(Grouping::new(name.map(group), priority))
        };
        kit.put_all([
            with(due_at("low", past(0)), Some("g"), Priority::Low),
            due_at("normal", past(1)),
            with(due_at("high", past(2)), None, Priority::High),
            with(due_at("not due", future(0)), Some("g"), Priority::High),
        ])
        .await;
        assert_eq!(ids(&one_by_one(&kit).await), ["high", "normal", "low"]);
    }

    /// A claim with room for one record from each ready group leaves none out, whatever their backlogs.
    async fn groups_take_turns(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.put_all((0..50).map(|number| in_group("huge", overdue(number)))).await;
        kit.put_all(["a", "b"].map(|name| in_group(name, due_at(name, past(1000))))).await;
        assert_eq!(sorted_ids(&kit.claim(3).await), ["0", "a", "b"]);
    }

    /// Records without a group get half of the turns, also over claims of one.
    async fn plain_records_get_half(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.put_all((0..20).map(|number| in_group(&number.to_string(), overdue(number)))).await;
        kit.put_all((20..40).map(|number| due_at(number, past(1000)))).await;
        let plain = one_by_one(&kit).await[..20].iter().filter(|record| record.group().is_none()).count();
        assert!((9..=11).contains(&plain), "{plain} of the first 20 had no group");
    }

    /// A line that cannot give holds up no other. Its records are still counted, and listed by due time.
    async fn a_blocked_line_holds_up_nobody(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.limits(LimitsUpdate::Pause(group("a"))).await;
        kit.put_all((0..2500).map(|number| in_group("a", due_at(number, past(number))))).await;
        kit.put(in_group("b", due_at("b", past(9000)))).await;
        kit.finish(&kit.takes(&["b"]).await[0]).await;
        assert_eq!(kit.stats().await.due.get(), 2500);
        let listed = kit.list(Shelf::Live).await;
        assert_each_once(&listed, 2500);
        assert!(listed.is_sorted_by_key(|record| record.due), "the list is not in the order of due times");
    }

    /// Groups are listed by name with their counts, and nothing remains of one whose records are gone.
    async fn a_group_leaves_nothing_behind(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.put_grouped(&["c1", "a1", "a2", "b1"]).await;
        kit.put(in_group("a", due_at("a3", future(0)))).await;
        let held = kit.claim(3).await;
        let counts = |state: &GroupState| {
            (state.group.to_string(), state.running, state.due.get(), state.waiting.get())
        };
        let expected = [("a".into(), 1, 1, 1), ("b".into(), 1, 0, 0), ("c".into(), 1, 0, 0)];
        assert_eq!(Vec::from_iter(kit.groups().await.iter().map(counts)), expected);

        for record in held.iter().chain(&kit.takes(&["a2"]).await) {
            kit.finish(record).await;
        }
        kit.remove(Shelf::Live, "a3").await;
        assert_eq!(kit.groups().await, []);
    }
);
