use crate::conformance::groups::*;

const HOURLY: Rate = Rate::per_hour(1);

async fn throttle(kit: &Kit, held: &Record, throttle: Throttle) {
    let change = |terms: &mut Terms| (terms.is_same_delivery, terms.throttle) = (true, Some(throttle));
    assert_eq!(kit.end(held, wait_until(held.due), change).await, Settled::Applied);
}

cases!(
    use __limits_tests;

    /// A group's rate allows its burst and no more, and `next` says when it allows another.
    async fn a_group_rate_allows_its_burst(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| limits.group_rate = Some(Rate::per_hour(2).burst(2))).await;
        kit.put_grouped(&["a1", "a2", "a3", "b1"]).await;
        for record in kit.takes(&["a1", "a2", "b1"]).await {
            kit.finish(&record).await;
        }
        let reply = kit.claim_with(&request(10)).await;
        assert!(reply.value.records.is_empty(), "the rate was exceeded");
        let latest = (reply.now + HOUR / 2).round_up();
        assert!(reply.value.next.is_some_and(|next| next > reply.now && next <= latest), "{reply:?}");
    }

    /// A spent rate outlasts the last record of its group.
    async fn an_empty_group_keeps_its_spent_rate(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| limits.group_rate = Some(HOURLY)).await;
        kit.put_grouped(&["a1"]).await;
        kit.finish(&kit.takes(&["a1"]).await[0]).await;
        kit.put_grouped(&["a2"]).await;
        kit.takes(&[]).await;
    }

    /// In any span, claims take at most the burst plus the rate times the span, and a backlog does drain.
    async fn a_total_rate_bounds_every_span(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        let rate = Rate::per_second(200).burst(3);
        kit.declare(|limits| limits.total_rate = Some(rate)).await;
        kit.put_all((0..10).map(overdue).chain((10..20).map(|number| in_group("g", overdue(number))))).await;
        let mut times = Vec::new();
        while times.len() < 20 {
            let Timed { now, value, .. } = kit.claim_with(&request(100)).await;
            times.extend(value.records.iter().map(|_| now));
            if times.len() < 20 {
                kit.reach(value.next.expect("a backlog should have a next time").round_up()).await;
            }
        }
        for (first, start) in (0..).zip(&times) {
            for (last, end) in (0..).zip(&times).skip(first as usize) {
                let beyond_burst: u32 = u32::saturating_sub(last - first + 1, 3);
                assert!(end.since(*start) >= rate.interval() * beyond_burst, "claimed at {times:?}");
            }
        }
    }

    /// A refund gives a share back, less the time that has passed since its claim.
    async fn a_refund_gives_the_share_back(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| (limits.group_rate, limits.total_rate) = (Some(HOURLY), Some(HOURLY))).await;
        kit.put_grouped(&["a1", "a2", "a3"]).await;
        let Timed { now: claimed_at, value, .. } = kit.claim_with(&request(10)).await;
        kit.end(&value.records[0], Action::Remove, |terms| terms.refund = Some(claimed_at)).await;
        kit.finish(&kit.takes(&["a2"]).await[0]).await;
        kit.takes(&[]).await;
    }

    /// A throttle stops its group alone, the later of two ends holds, and a resume lifts it.
    async fn a_throttle_stops_a_group(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.put_grouped(&["a1", "a2"]).await;
        let held = kit.takes(&["a1", "a2"]).await;
        throttle(&kit, &held[0], Throttle::Group(HOUR)).await;
        throttle(&kit, &held[1], Throttle::Group(MOMENT)).await;
        kit.outlast(kit.now().await).await;
        kit.put_grouped(&["b1"]).await;
        kit.takes(&["b1"]).await;
        kit.limits(LimitsUpdate::Resume(group("a"))).await;
        assert_eq!(ids(&kit.claim(1).await), ["a1"]);
    }

    /// A topic's throttle stops plain records too, until the topic is resumed.
    async fn a_throttle_stops_a_topic(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        throttle(&kit, &kit.running("x").await, Throttle::Topic(HOUR)).await;
        kit.put_grouped(&["a1"]).await;
        kit.takes(&[]).await;
        kit.set_paused(false).await;
        kit.takes(&["a1", "x"]).await;
    }

    /// A group stays paused while it is empty, and through other changes. Only a resume ends that.
    async fn only_a_resume_ends_a_pause(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.limits(LimitsUpdate::Pause(group("a"))).await;
        kit.put_grouped(&["a1"]).await;
        kit.remove(Shelf::Live, "a1").await;
        kit.declare(|_| {}).await;
        kit.limits(LimitsUpdate::ClearOverride(Some(group("a")))).await;
        kit.set_paused(false).await;
        kit.takes(&[]).await;
        assert_eq!(kit.topics(10).await, [kit.topic().clone()]);
        kit.put_grouped(&["a2"]).await;
        kit.takes(&[]).await;
        kit.limits(LimitsUpdate::Resume(group("a"))).await;
        kit.takes(&["a2"]).await;
    }

    /// An override beats the declared value field by field, applies to the backlog, and never lifts `ordered`.
    async fn an_override_beats_the_declaration(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.declare(|limits| limits.ordered = true).await;
        kit.put_grouped(&["a1", "a2", "a3", "a4", "b1", "b2"]).await;
        let set = |values| kit.limits(LimitsUpdate::Override(Some(group("a")), values));
        set(Override::new(Some(3), None)).await;
        let stored = set(Override::new(None, Some(HOURLY.burst(9)))).await;
        assert_eq!(stored.group_override, Override::new(Some(3), Some(HOURLY.burst(9))));
        kit.takes(&["a1", "b1"]).await;

        kit.declare(|limits| limits.group_concurrency = Some(1)).await;
        kit.takes(&["a2", "a3"]).await;
        kit.limits(LimitsUpdate::ClearOverride(Some(group("a")))).await;
        kit.declare(|limits| limits.group_concurrency = Some(2)).await;
        kit.takes(&["b2"]).await;
    }

    /// A claim that expects limits takes nothing from a topic without any, and says so.
    async fn a_claim_notices_lost_limits(kit: Kit) {
        if kit.lacks_groups().await {
            return;
        }
        kit.put_grouped(&["a1", "a2"]).await;
        let claimed = kit.claim_with(&request(10).with_expects_limits(true)).await.value;
        assert!(claimed.lacks_limits && claimed.records.is_empty(), "{claimed:?}");
        kit.declare(|limits| limits.ordered = true).await;
        let claimed = kit.claim_with(&request(10).with_expects_limits(true)).await.value;
        assert!(!claimed.lacks_limits && ids(&claimed.records) == ["a1"], "{claimed:?}");
    }
);
