use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;

use super::*;
use crate::message::{
    Direction, GivenUp, Headers, Jitter, Model, Reason, Resume, Segments, Series, Triggers,
};
use crate::store::{NodeEntry, Timestamp, Token};
use crate::{Node, Schedule, seeded_cases};

const MIB: usize = 1 << 20;

fn envelope(model: Model, payload: &[u8]) -> Envelope {
    Envelope {
        model,
        headers: Headers::default(),
        expires_after: None,
        payload: Bytes::copy_from_slice(payload),
    }
}

fn encode(envelope: &Envelope, compression: Compression) -> Bytes {
    encode_body(&envelope.model, &envelope.headers, envelope.expires_after, &envelope.payload, compression)
}

fn nightly() -> Series {
    "0 3 * * *".parse::<Schedule>().unwrap().into()
}

fn segmented(direction: Direction) -> Model {
    Model::Segmented(Segments::new(direction, [5, 1000].map(Duration::from_millis)).unwrap())
}

/// These bytes are format version 1. They are in users' stores, so they may be added to but never edited.
fn version_1_bodies() -> Vec<(Envelope, &'static [u8])> {
    let headers = Headers::from_iter([("a", "1"), ("region", "eu")]);
    vec![
        (envelope(Model::Single, b"{}"), b"\x01\x00{}"),
        (Envelope { headers, ..envelope(Model::Single, b"") }, b"\x01\x01\x03\x01a1\x01\x09\x06regioneu\x00"),
        (envelope(segmented(Direction::AfterStart), b"7"), b"\x01\x02\x03\x05\xe8\x07\x007"),
        (envelope(segmented(Direction::BeforeEvent), b"7"), b"\x01\x03\x03\xe8\x07\x05\x007"),
        (envelope(Model::Recurring(Box::new(nightly())), b"7"), b"\x01\x04\x090 3 * * *\x007"),
        (envelope(Model::Everywhere, b"7"), b"\x01\x05\x00\x007"),
    ]
}

const VERSION_1_LZ4_BODY: &[u8] = b"\x01\x06\x02\x01\x28\x00\x1fx\x01\x00\x0e\x60xxxxxx";

const VERSION_1_STATE: &[u8] =
    b"\x01\x01\x02\xe8\x07\x02\x01\x02\x03\x01\x03\x04\x01\x04\x05\x01\x05\x0a\x01\x06\
    \x0e\x01\x09\x09\x02\x03\x01\x08\x00\x0d\x00\x0b\x02id\x0c\x02n1\x07\x02n2\x06\x04boom";

fn full_progress() -> Progress {
    Progress {
        planned: Some(Timestamp::from_millis(1000)),
        segment: 2,
        failures: 3,
        renewals: 4,
        throttles: 0,
        vanished: 5,
        last_error: Some("boom".into()),
        failed_on: Some("n2".parse().unwrap()),
        handed_off: true,
        given_up: Some(GivenUp { reason: Reason::Permanent, vanished: 1 }),
        undecodable_since: Some(Timestamp::from_millis(6)),
        origin: Some("id".parse().unwrap()),
        pinned: Some("n1".parse().unwrap()),
        detached: true,
        predecessor: Some(Token(9)),
        ..Progress::default()
    }
}

#[test]
fn version_1_is_written_and_read_byte_for_byte() {
    for (envelope, bytes) in version_1_bodies() {
        assert_eq!(encode(&envelope, Compression::None), bytes);
        assert_eq!(decode_body(&Bytes::from_static(bytes), MIB), Ok(envelope));
    }
    assert_eq!(
        decode_body(&Bytes::from_static(VERSION_1_LZ4_BODY), MIB),
        Ok(envelope(Model::Single, &[b'x'; 40]))
    );

    assert_eq!(encode_state(&Progress::default()), b""[..]);
    assert_eq!(encode_state(&full_progress()), VERSION_1_STATE);
    assert_eq!(decode_state(&Bytes::from_static(VERSION_1_STATE)), (full_progress(), None));

    let node = Node::new("n1").with_name("web").with_label("zone", "b").with_capacity(32).with_load(3);
    let entry = encode_node(&node);
    assert_eq!(entry.data, b"\x01\x01\x03web\x02\x06\x04zoneb\x03\x01\x20\x04\x01\x03"[..]);
    assert_eq!(decode_node(&entry), node);
}

#[test]
fn reasons_keep_their_numbers() {
    let names = "unknown retries-exhausted renewals-exhausted permanent lease-expired deliveries-exhausted unacked \
                 undecodable damaged expired unknown";
    for (code, name) in (0..).zip(names.split(' ')) {
        let (progress, _) = decode_state(&Bytes::from(vec![1, 9, 2, code, 0]));
        assert_eq!(progress.given_up.unwrap().reason.to_string(), name);
        assert_eq!(encode_state(&progress), [1, 9, 2, code, 0][..]);
    }
}

/// As with version 1, these may be added to but never edited.
#[test]
fn version_2_is_written_and_read_byte_for_byte() {
    let (time, span) = (Timestamp::from_millis, Duration::from_millis);
    let series = |series| envelope(Model::Recurring(Box::new(series)), b"7");
    let jitter = Jitter::of(&"nightly".parse().unwrap(), span(100));
    let bodies: [(_, &'static [u8]); 4] = [
        (
            Envelope { expires_after: Some(span(1000)), ..envelope(Model::Single, b"7") },
            b"\x02\x07\x02\xe8\x07\x007",
        ),
        (series(Series { starting: Some(time(5)), ..nightly() }), b"\x02\x04\x090 3 * * *\x08\x01\x05\x007"),
        (series(Series { until: Some(time(6)), ..nightly() }), b"\x02\x04\x090 3 * * *\x09\x01\x06\x007"),
        (series(Series { jitter, ..nightly() }), b"\x02\x04\x090 3 * * *\x0a\x02\x64\x34\x007"),
    ];
    for (envelope, bytes) in bodies {
        assert_eq!(encode(&envelope, Compression::None), bytes);
        assert_eq!(decode_body(&Bytes::from_static(bytes), MIB), Ok(envelope));
    }

    let resume = Some(Resume { due: time(9), planned: time(8) });
    let triggered =
        |resume, is_pending| Progress { triggers: Triggers { resume, is_pending }, ..Progress::default() };
    let states: [(_, &'static [u8]); 4] = [
        (triggered(resume, false), b"\x02\x13\x02\x09\x08"),
        (triggered(None, true), b"\x02\x14\x00"),
        // The first release may skip these.
        (Progress { debounced_since: Some(time(7)), ..Progress::default() }, b"\x01\x11\x01\x07"),
        (Progress { replayed: true, ..Progress::default() }, b"\x01\x12\x00"),
    ];
    for (progress, bytes) in states {
        assert_eq!(encode_state(&progress), bytes);
        assert_eq!(decode_state(&Bytes::from_static(bytes)), (progress, None));
    }
}

#[test]
fn unknown_fields_are_skipped_in_a_body_and_kept_in_a_state() {
    assert_eq!(
        decode_body(&Bytes::from_static(b"\x01\x63\x02hi\x007"), MIB),
        Ok(envelope(Model::Single, b"7"))
    );
    let (mut progress, _) = decode_state(&Bytes::from_static(b"\x01\x63\x02hi\x03\x01\x01"));
    progress.failures += 1;
    assert_eq!(encode_state(&progress), b"\x01\x03\x01\x02\x63\x02hi"[..]);
}

#[test]
fn a_newer_version_is_refused_by_name_and_its_state_is_kept_whole() {
    let newer = Bytes::from_static(b"\x03anything");
    assert!(matches!(decode_body(&newer, MIB), Err(Unreadable::NotHere(why)) if why.contains("version 3")));

    let (wrapper, problem) = decode_state(&newer);
    assert_eq!(encode_state(&wrapper), b"\x01\x0f\x09\x03anything"[..]);
    assert!(matches!(problem, Some(Unreadable::NotHere(_))));
    let (again, problem) = decode_state(&encode_state(&Progress { vanished: 1, ..wrapper }));
    assert_eq!((again.unreadable, again.vanished, problem.is_some()), (Some(newer), 1, true));
}

#[test]
fn a_release_that_can_read_a_wrapped_state_unwraps_it() {
    let inner = Progress { segment: 4, ..Progress::default() };
    let wrapper = Progress { unreadable: Some(encode_state(&inner)), vanished: 1, ..Progress::default() };
    assert_eq!(decode_state(&encode_state(&wrapper)), (inner, None));
}

#[test]
fn a_decompression_bomb_is_refused_before_it_is_unpacked() {
    let bomb = encode(&envelope(Model::Single, &vec![0; MIB + 1]), Compression::Lz4);
    assert!(bomb.len() < MIB / 100);
    assert!(matches!(decode_body(&bomb, MIB), Err(Unreadable::NotHere(why)) if why.contains("max_payload")));

    let mut understated = VERSION_1_LZ4_BODY.to_vec();
    understated[4] = 10;
    assert!(matches!(decode_body(&understated.into(), MIB), Err(Unreadable::Damaged(_))));
}

#[test]
fn a_payload_that_does_not_shrink_is_stored_plain() {
    assert_eq!(encode(&envelope(Model::Single, b"{}"), Compression::Lz4), b"\x01\x00{}"[..]);
}

proptest! {
    #![proptest_config(seeded_cases(1024))]

    #[test]
    fn bodies_round_trip(
        headers in prop::collection::vec((".{0,20}", ".{0,200}"), 0..4),
        offsets in prop::collection::vec(any::<u64>(), 0..20),
        payload in prop::collection::vec(0..3u8, 0..600),
        compression in prop::sample::select(vec![Compression::None, Compression::Lz4]),
    ) {
        let segments = Segments::new(Direction::AfterStart, offsets.into_iter().map(Duration::from_millis));
        let model = segments.map_or(Model::Single, Model::Segmented);
        let sent = Envelope { model, headers: Headers::from_iter(headers), expires_after: None, payload: payload.into() };
        prop_assert_eq!(decode_body(&encode(&sent, compression), MIB), Ok(sent));
    }

    #[test]
    fn damage_never_panics_and_never_loses_a_state(
        sample in 0..8usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
        keep in any::<prop::sample::Index>(),
    ) {
        let samples = version_1_bodies().into_iter().map(|(_, bytes)| bytes);
        let mut bytes = samples.chain([VERSION_1_LZ4_BODY, VERSION_1_STATE]).nth(sample).unwrap().to_vec();
        for (place, byte) in edits {
            *place.get_mut(&mut bytes) = byte;
        }
        for bytes in [Bytes::from(bytes[..keep.index(bytes.len())].to_vec()), Bytes::from(bytes)] {
            if let Ok(envelope) = decode_body(&bytes, 1000) {
                prop_assert!(envelope.payload.len() <= 1000);
            }
            prop_assert_eq!(decode_node(&NodeEntry::new("n".parse().unwrap(), bytes.clone())).id().to_string(), "n");
            let (progress, problem) = decode_state(&bytes);
            prop_assert!(problem.is_none() || progress.unreadable.is_some());
        }
    }
}
