use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::message::{Direction, Model, Progress, Segments};
use crate::store::Timestamp;
use crate::{Final, Reason, seeded_cases};

const START: Timestamp = Timestamp::from_millis(1_800_000_000_000);

fn policies() -> impl Strategy<Value = Policy> {
    let unacked = prop::sample::select(vec![Unacked::Park, Unacked::Retry, Unacked::Discard]);
    (0..5u32, 0..5u32, 1..12u32, any::<bool>(), any::<bool>(), unacked).prop_map(
        |(retries, renewals, max_deliveries, retry_segments, has_final_handler, unacked)| Policy {
            retries,
            retry_after: Backoff::fixed(Duration::from_secs(3)),
            renewals,
            renew_after: Duration::from_secs(30),
            max_deliveries,
            max_crashes: max_deliveries,
            retry_segments,
            unacked,
            expires_after: None,
            expired: Expired::Park,
            undecodable_every: Duration::from_secs(30),
            undecodable_for: Duration::from_mins(2),
            has_final_handler,
        },
    )
}

/// What a handler does; `None` is a crash.
fn behaviours() -> impl Strategy<Value = Vec<Option<Ending>>> {
    let one = prop::sample::select(vec![
        None,
        Some(Ending::Done),
        Some(Ending::Renew(None)),
        Some(Ending::Renew(Some(Duration::from_secs(7)))),
        Some(Ending::failed("boom".into())),
        Some(Ending::Failed { error: "busy".into(), retry_after: Some(Duration::from_secs(9)) }),
        Some(Ending::FailedPermanently("never".into())),
        Some(Ending::Unacked),
        Some(Ending::Undecodable("what".into())),
    ]);
    prop::collection::vec(one, 1..8)
}

#[derive(Debug, Default)]
struct SegmentLife {
    planned: Vec<Timestamp>,
    deliveries: u32,
    failures: u32,
    renewals: u32,
    ends: Vec<Effect>,
}

/// Takes a message through its whole life, checking each step, and tells what each of its segments went through.
fn live(model: &Model, policy: &Policy, behaviours: &[Option<Ending>], segments: usize) -> Vec<SegmentLife> {
    let mut lives: Vec<_> = (0..segments).map(|_| SegmentLife::default()).collect();
    let (mut due, mut now, mut progress) = (START, START, Progress::default());
    let node = "node".parse().unwrap();
    for behaviour in behaviours.iter().cycle().take(1000).cloned() {
        now = now.max(due) + Duration::from_millis(13);
        let life = &mut lives[progress.segment as usize];
        life.planned.push(progress.planned.unwrap_or(due));
        let ending = match admit(&progress, policy) {
            Admission::Refused(ending) => Some(ending),
            Admission::FinalHandler(_) => behaviour.map(|ending| match ending {
                Ending::Done => Ending::Final(Final::Discard),
                Ending::Unacked => Ending::Final(Final::Park),
                _ => Ending::FinalFailed("alas".into()),
            }),
            Admission::Handler => {
                assert!(!life.ends.contains(&Effect::GivenUp), "the main handler ran after its budget ended");
                life.deliveries += u32::from(!matches!(behaviour, Some(Ending::Undecodable(_))));
                behaviour
            }
        };
        let Some(ending) = ending else {
            progress.count_vanished(1);
            continue;
        };
        let asked_delay = match &ending {
            Ending::Renew(delay) => delay.unwrap_or(policy.renew_after),
            Ending::Failed { retry_after: Some(delay), .. } => *delay,
            _ => Duration::from_secs(3),
        };
        let allows_discard = matches!(ending, Ending::Final(Final::Discard))
            || (ending == Ending::Unacked && policy.unacked == Unacked::Discard);
        let succeeded = ending == Ending::Done;
        let case = Case {
            model,
            progress,
            due,
            claimed_at: now,
            now,
            node: &node,
            policy,
            has_group: false,
            expiry: None,
        };
        let decision = decide(case, ending, || 0.5);

        assert_eq!(decision.park.is_some(), decision.effect == Effect::Parked);
        assert!(decision.park.iter().all(|copy| copy.failure().unwrap().reason != Reason::Unknown));
        assert_eq!(decision.effect == Effect::Discarded, allows_discard);
        assert_eq!(decision.effect == Effect::Done, succeeded);
        match decision.effect {
            Effect::Retried => life.failures += 1,
            Effect::Renewed => life.renewals += 1,
            Effect::Undecodable => {}
            end => life.ends.push(end),
        }
        let Some((when, next)) = decision.next else { return lives };
        (due, progress) = (when.resolve(now), next);
        if matches!(decision.effect, Effect::Retried | Effect::Renewed) {
            assert_eq!(due, now + asked_delay);
        }
    }
    panic!("the message never ended");
}

proptest! {
    #![proptest_config(seeded_cases(2048))]

    #[test]
    fn every_segment_ends_once_within_its_budgets_and_without_drift(
        policy in policies(),
        behaviours in behaviours(),
        offsets in prop::collection::btree_set(1..100_000u64, 0..5),
    ) {
        let segments = Segments::new(Direction::AfterStart, offsets.iter().copied().map(Duration::from_millis));
        let model = segments.map_or(Model::Single, Model::Segmented);
        let offsets: Vec<u64> = if offsets.is_empty() { vec![0] } else { offsets.into_iter().collect() };
        let second_chances = model == Model::Single || policy.retry_segments;

        for (life, offset) in live(&model, &policy, &behaviours, offsets.len()).iter().zip(&offsets) {
            let planned = START + Duration::from_millis(offset - offsets[0]);
            prop_assert!(life.planned.iter().all(|&time| time == planned));
            prop_assert_eq!(life.ends.iter().filter(|&&end| end != Effect::GivenUp).count(), 1);
            prop_assert!(life.deliveries <= policy.max_deliveries);
            prop_assert!(life.failures <= policy.retries && life.renewals <= policy.renewals);
            prop_assert!(second_chances || life.failures + life.renewals == 0);
        }
    }

    #[test]
    fn an_interval_keeps_its_rhythm_and_skips_what_was_missed(interval in 1..100_000u64, late in 0..10u64.pow(12)) {
        let schedule = crate::Schedule::every(Duration::from_millis(interval)).unwrap();
        let started = START + Duration::from_micros(late);
        let next = series::next_occurrence(&schedule.into(), START, started).unwrap();
        prop_assert!(next > started && next <= started + Duration::from_millis(interval));
        prop_assert_eq!(next.since(START).as_micros() % u128::from(interval * 1000), 0);
    }

    #[test]
    fn a_backoff_stays_between_its_jitter_and_its_cap(
        initial in any::<u64>(),
        extra in any::<u64>(),
        factor in 1.0..1e9f64,
        retry in prop_oneof![Just(17), Just(64), Just(1000), Just(u32::MAX), 0..100u32],
        chance in 0.0..1.0f64,
    ) {
        let initial = Duration::from_micros(initial);
        let max = initial.saturating_add(Duration::from_secs(extra));
        let backoff = Backoff::exponential(initial, max).factor(factor);
        let (longest, delay) = (backoff.longest_delay(retry), backoff.delay(retry, chance));
        prop_assert!(longest <= max && delay <= longest);
        prop_assert!(delay.as_secs_f64() >= longest.as_secs_f64() * 0.799);
    }
}

#[test]
fn a_backoff_that_overflows_stops_at_its_cap() {
    let backoff = Backoff::exponential(Duration::from_secs(1), Duration::from_hours(1));
    for retry in [17, 64, 1000, u32::MAX] {
        assert_eq!(backoff.delay(retry, 0.0), Duration::from_hours(1));
        assert_eq!(backoff.delay(retry, 0.5), Duration::from_mins(54));
    }
}

#[test]
fn a_table_of_steps_repeats_its_last() {
    let backoff = Backoff::steps([5, 60, 30].map(Duration::from_secs));
    assert_eq!(
        [0, 1, 2, 3, 4, u32::MAX].map(|retry| backoff.delay(retry, 0.0).as_secs()),
        [5, 5, 60, 30, 30, 30]
    );
    assert_eq!(backoff.delay(2, 0.5), Duration::from_secs(54));

    let second = Duration::from_secs(1);
    assert!(Backoff::steps([second; 32]).check().is_ok());
    for (refused, cause) in [
        (Backoff::steps([]), "empty"),
        (Backoff::steps(std::iter::repeat(second)), "the limit is 32"),
        (backoff.factor(2.0), "no factor"),
    ] {
        let error = refused.check().unwrap_err().to_string();
        assert!(error.contains("retry_after") && error.contains(cause), "{error}");
    }
}

/// A released program may do this.
#[test]
fn a_const_fn_can_drop_a_backoff() {
    const fn or(first: Option<Backoff>, second: Backoff) -> Backoff {
        match first {
            Some(first) => first,
            None => second,
        }
    }
    assert_eq!(const { or(None, Backoff::fixed(Duration::ZERO)) }, Backoff::fixed(Duration::ZERO));
}
