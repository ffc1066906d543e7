use crate::conformance::kit::*;

/// Text that means something to a key, a pattern, a script, a query, an array or a number.
const AWKWARD_NAMES: &[&str] = &[
    " ", "a", "A", "a ", "a:b", "a|b", "a,b", "a/b", "a\\", "*", "[a-z]?", "%", "_", "'", "\"", "a';--",
    "$1", "%s", "NULL", "nil", "0", "00", "-1", "1e3", "1.0", "inf", "(1", "+", "-", "#", "\u{e9}",
    "e\u{301}", "订单", "🦀",
];

fn awkward_bytes() -> Vec<Bytes> {
    let odd: [&[u8]; 7] = [b"", b"\0", b"a\0b\0", b"\xff\xfe\xc3", b" \r\n", b"\\x00'\"", b"007"];
    odd.into_iter().map(Bytes::from_static).chain([Bytes::from_iter(0..=255)]).collect()
}

/// Bytes that do not compress.
fn noise(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes.into()
}

/// Takes a record through every call that carries its id, its node, its body or a state.
async fn round_trip(kit: &Kit, name: &str, assignee: &str, body: &Bytes, state: &Bytes) {
    let check = |record: Option<&Record>, step: &str| {
        let record =
            record.unwrap_or_else(|| panic!("{name:?} in {:?} is missing after {step}", kit.topic()));
        assert_eq!(record.id, name, "after {step}");
        for (got, given) in [(&record.body, body), (&record.state, state)] {
            let start = |bytes: &Bytes| (bytes.len(), bytes.slice(..bytes.len().min(40)));
            assert!(got == given, "after {step}, {:?} came back as {:?}", start(given), start(got));
        }
    };
    kit.put(Put::new(id(name), Stamp(unique()), When::At(past(0)), body.clone()).with_state(state.clone()))
        .await;
    check(kit.get(Shelf::Live, name).await.as_ref(), "a put");
    let held = kit.claim(1).await;
    check(held.first(), "a claim");
    kit.apply(&held[0], Action::Assign { node: node(assignee), lease: HOUR, state: state.clone() }).await;
    let listed = kit.list(Shelf::Live).await;
    check(listed.first(), "an assignment");
    assert_eq!(listed[0].lease.as_ref().map(|lease| &lease.holder), Some(&Holder::Assignee(node(assignee))));
    let held = kit.claim_with(&request_by(assignee, 1, HOUR)).await.value.records;
    check(held.first(), "its collection");
    let wait = Action::Wait { due: When::At(future(0)), state: state.clone() };
    let copy = ParkedCopy::new(id(name), Stamp(unique()), state.clone());
    kit.settle(settlement(&held[0], wait).with_park(copy)).await;
    for (shelf, step) in [(Shelf::Live, "a wait"), (Shelf::Parked, "parking")] {
        check(kit.get(shelf, name).await.as_ref(), step);
        assert_eq!(kit.remove(shelf, name).await, Removed::Deleted { was_running: false });
    }
}

/// Polls a call `polls` times, a moment apart, and drops it.
async fn drop_after<T>(polls: usize, mut call: impl Future<Output = T> + Unpin) {
    for _ in 0..polls {
        if futures::poll!(&mut call).is_ready() {
            return;
        }
        tokio::task::yield_now().await;
    }
}

cases!(
    use __calls_tests;

    /// An empty batch gets an empty answer.
    async fn empty_batches_get_empty_answers(kit: Kit) {
        let puts = crate::patient::call(|| kit.store().put(kit.topic(), &[])).await;
        assert_eq!(puts.expect("`put` failed").value, []);
        assert_eq!(kit.settle_all([]).await, []);
        for shelf in [Shelf::Live, Shelf::Parked] {
            assert_eq!(kit.remove_all(shelf, []).await, []);
        }
    }

    /// A batch of 1,000 works in every call, and its results match its entries by position.
    async fn full_batches_answer_by_position(kit: Kit) {
        let shuffled = || (0..1000).map(|at| at * 377 % 1000);
        kit.put_all(shuffled().filter(|at| at % 3 == 0).map(|at| due_at(at, future(at)))).await;
        for (at, result) in shuffled().zip(kit.put_all(shuffled().map(|at| due_at(at, past(at)))).await) {
            let due = past(at);
            let expected = if at % 3 == 0 {
                PutResult::Replaced { due, was_running: false }
            } else {
                PutResult::Created { due }
            };
            assert_eq!(result, expected, "for the put of {at}");
        }
        let request = request(1000);
        assert_each_once(&kit.claim_with(&request).await.value.records, 1000);
        let token = |at| if at % 7 == 0 { Token(unique()) } else { request.token };
        let all = shuffled().map(|at| Settlement::new(id(at), token(at), Action::Remove).with_park(copy(at)));
        for (at, result) in shuffled().zip(kit.settle_all(all).await) {
            assert_eq!(result == Settled::Stale, at % 7 == 0, "the settlement of {at} gave {result:?}");
        }
        for shelf in [Shelf::Live, Shelf::Parked] {
            for (at, result) in
                shuffled().zip(kit.remove_all(shelf, shuffled().map(|at| Remove::new(id(at)))).await)
            {
                let was_there = (at % 7 == 0) == (shelf == Shelf::Live);
                assert_eq!(result != Removed::Absent, was_there, "the removal of {at} gave {result:?}");
            }
        }
    }

    /// Bodies, states and nodes' data come back exactly as given: empty, with NUL, or not UTF-8.
    async fn bytes_come_back_exactly(kit: Kit) {
        let all = awkward_bytes();
        for (body, state) in all.iter().zip(all.iter().cycle().skip(1)).chain([(&all[0], &all[0])]) {
            round_trip(&kit, "a", "other", body, state).await;
            let entry = NodeEntry::new(node(ME), body.clone());
            assert_eq!(
                kit.nodes(NodeUpdate::Announce { entry: entry.clone(), lifetime: HOUR }).await.value,
                [entry]
            );
        }
    }

    /// A body of a megabyte and a state of 70 kB come back whole, and so does a record beyond the limit of a batch.
    async fn large_records_come_back_whole(kit: Kit) {
        round_trip(&kit, "a", "other", &noise((1 << 20) + (16 << 10)), &noise(70_000)).await;
        let body = noise(MAX_BATCH_BYTES + 1);
        kit.put(Put::new(id("huge"), Stamp(1), When::At(past(0)), body.clone())).await;
        assert!(
            kit.claim(10).await.first().is_some_and(|record| record.body == body),
            "the huge body changed"
        );
    }

    /// Ids, topics and nodes are text that means nothing to the store.
    async fn awkward_names_work_everywhere(kit: Kit) {
        let bytes = Bytes::from("bytes");
        for name in AWKWARD_NAMES {
            round_trip(&kit.on(name), name, name, &bytes, &bytes).await;
        }
        round_trip(&kit, "{a}}{", "{b}", &bytes, &bytes).await;
    }

    /// Names that differ in any byte are different, in batches, in cursors and in the lists of topics and nodes.
    async fn awkward_names_stay_distinct(kit: Kit) {
        let mut names = AWKWARD_NAMES.to_vec();
        names.sort_unstable();
        kit.put_all(names.iter().map(overdue)).await;
        assert_eq!(sorted_ids(&kit.pages(Shelf::Live, PageRequest::first(1)).await.concat()), names);
        assert_eq!(sorted_ids(&kit.claim(100).await), names);
        for name in &names {
            kit.on(name).set_paused(true).await;
            kit.nodes(NodeUpdate::Announce {
                entry: NodeEntry::new(node(name), Bytes::new()),
                lifetime: HOUR,
            })
            .await;
        }
        let nodes = kit.nodes(NodeUpdate::Read).await.value;
        assert_eq!(Vec::from_iter(nodes.iter().map(|entry| entry.id.as_str())), names);
        assert_eq!(
            Vec::from_iter(kit.topics(1).await.into_iter().filter(|topic| topic != kit.topic())),
            names
        );
    }

    /// The longest topics, ids and nodes work together, and are told apart by their last byte.
    async fn the_longest_names_work(kit: Kit) {
        let mut random = fastrand::Rng::with_seed(1);
        let stem = String::from_iter((1..Id::MAX_LEN).map(|_| random.alphanumeric()));
        let name = |length: usize, last: char| format!("{}{last}", &stem[..length - 1]);
        let (kit, twin) = (kit.on(&name(TopicName::MAX_LEN, 'a')), kit.on(&name(TopicName::MAX_LEN, 'b')));
        twin.put_all(['a', 'b'].map(|last| overdue(name(Id::MAX_LEN, last)))).await;
        round_trip(&kit, &name(Id::MAX_LEN, 'a'), &name(NodeId::MAX_LEN, 'a'), &noise(9), &noise(3)).await;
        assert_eq!(twin.pages(Shelf::Live, PageRequest::first(1)).await.concat().len(), 2);
    }

    /// A stamp or token may be any 64-bit value, zero too.
    async fn stamps_and_tokens_keep_all_their_bits(kit: Kit) {
        for bits in [0, 1, (1 << 53) + 1, (1 << 63) - 1, 1 << 63, u64::MAX] {
            let put = Put::new(id("a"), Stamp(bits), When::At(past(0)), Bytes::new());
            assert_eq!(kit.put(put).await.value, PutResult::Created { due: past(0) });
            kit.claim_with(&Claim::new(node(ME), Token(bits), 1, HOUR)).await;
            let held = kit.live("a").await;
            assert_eq!(held.version(), Version::new(Stamp(bits), 0, Some(Token(bits))));
            assert_eq!(
                kit.settle(Settlement::new(id("a"), Token(bits ^ 1), Action::Remove)).await.value,
                Settled::Stale
            );
            let copy = ParkedCopy::new(id("a"), Stamp(bits), Bytes::new());
            assert_eq!(kit.settle(ack(&held).with_park(copy)).await.value, Settled::Applied);
            let remove = Remove::new(id("a")).with_version(Version::new(Stamp(bits), 0, None));
            let removed = kit.remove_all(Shelf::Parked, [remove]).await;
            assert_eq!(removed, [Removed::Deleted { was_running: false }]);
        }
    }

    /// A call may be dropped at any point. Later calls still work and get their own answers, and each record of a
    /// dropped put is stored whole or not at all.
    async fn dropped_calls_do_no_harm(kit: Kit) {
        let (victim, mut sent) = (kit.on("dropped"), Vec::new());
        for polls in 0..12 {
            let puts = Vec::from_iter((0..20).map(|at| overdue(format_args!("{polls}-{at}"))));
            drop_after(polls, kit.store().put(victim.topic(), &puts)).await;
            drop_after(polls, kit.store().claim(victim.topic(), &request(3))).await;
            drop_after(polls, kit.store().list(victim.topic(), Shelf::Live, &PageRequest::default())).await;
            sent.extend(puts);
            kit.apply(&kit.running(&polls.to_string()).await, Action::Remove).await;
        }
        for record in victim.list(Shelf::Live).await {
            let is_whole =
                |put: &Put| (&put.id, put.stamp, &put.body) == (&record.id, record.stamp, &record.body);
            assert!(sent.iter().any(is_whole), "no put wrote {record:?}");
        }
        victim.put_all(sent.clone()).await;
        for put in sent.iter().step_by(20) {
            assert_eq!(victim.live(put.id.as_str()).await.body, put.body);
        }
    }
);
