//! Frames, pieces, payloads and notices come back as they were written, or not at all.

use bytes::Bytes;
use kdelay_protocol::{Cadence, Dialect, Header, Misfire, Record, Series, UnixMillis};
use kdelay_slotlog::*;
use proptest::collection::vec;
use proptest::option::of;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..40)
}

fn inserted() -> impl Strategy<Value = Inserted> {
    let name = of(any::<([u8; 16], u64)>());
    (any::<(u64, u64, bool, bool)>(), 0..2_u32, name, bytes()).prop_map(
        |((serial, due, series, copy), target, name, payload)| Inserted {
            message: Message {
                serial: Serial(serial),
                due: UnixMillis(due),
                target,
                flags: Flags::default().with(Flags::SERIES, series),
                name: name.map(|(hash, scheduled_at)| Name {
                    hash: NameHash(hash),
                    scheduled_at: UnixMillis(scheduled_at),
                }),
            },
            copy,
            payload: payload.into(),
        },
    )
}

fn frame() -> impl Strategy<Value = Frame> {
    let removed = any::<(u64, u64)>()
        .prop_map(|(n, due)| Removed { serial: Serial(n), due: UnixMillis(due) });
    (any::<[u64; 8]>(), vec(removed, 0..8), vec(inserted(), 1..8), vec("[a-z]{1,9}", 0..3))
        .prop_map(|(n, removed, inserted, paused)| Frame {
            header: FrameHeader {
                log_id: n[0],
                epoch: n[1],
                sequence: n[2],
                intake_id: u128::from(n[3]) << 60,
                serial_base: n[4],
                intake_position: IntakeOffset(n[5]),
                ids_cursor: IdsOffset(n[6]),
                trim_offset: LogOffset(n[7]),
            },
            writer: "writer".into(),
            pauses: Pauses { targets: paused, ..Pauses::default() },
            targets: vec!["orders".into(), "loans".into()],
            removed,
            inserted,
            cancels: CancelChanges { added: Vec::new(), done_below: n[0] % 2 * n[1] },
            features: Features {
                options: n[2] % 2 == 0,
                paused_ids: n[3] % 2 == 0,
                origins: n[4] % 2 == 0,
            },
            erasure: (n[5] % 2 == 0).then_some(Erasure {
                below: LogOffset(n[6]),
                since: UnixMillis(n[7]),
                next_since: None,
            }),
            unannounced: Vec::from_iter((n[6] % 2 == 0).then_some(Announcement {
                hash: NameHash([1; 16]),
                op: IdOp::Polled(IdsOffset(n[7])),
                version: Version { appended: UnixMillis(n[0]), partition: 1, serial: Serial(n[1]) },
            })),
        })
}

/// Gives edited bytes a sound checksum, so that the decoder has to look at them.
fn resealed(mut encoded: Vec<u8>, edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    encoded.truncate(encoded.len() - 4);
    edit(&mut encoded);
    encoded.extend(crc32fast::hash(&encoded).to_le_bytes());
    encoded.into()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_frame_survives_any_division_into_pieces(frame in frame(), piece_bytes in 1..400_usize) {
        let (encoded, mut assembler) = (frame.encode(), Assembler::default());
        let mut whole = Vec::new();
        // Half a frame first, as a torn transaction leaves it.
        let torn = pieces(&encoded, 7).take(3);
        for (offset, (key, value)) in (0..).zip(torn.chain(pieces(&encoded, piece_bytes))) {
            whole.extend(assembler.push(LogOffset(offset), Some(&key), Some(value)).unwrap());
        }
        prop_assert_eq!(whole.len(), 1);
        prop_assert_eq!(whole[0].0, LogOffset(3));
        prop_assert_eq!(Frame::decode(&whole[0].1), Ok(frame));
    }

    #[test]
    fn a_frame_without_one_of_its_pieces_never_comes_out(frame in frame(), lost in 0..4_usize) {
        let (encoded, mut assembler) = (frame.encode(), Assembler::default());
        for (_, (key, value)) in pieces(&encoded, 16).enumerate().filter(|(nth, _)| *nth != lost) {
            prop_assert_eq!(assembler.push(LogOffset(0), Some(&key), Some(value)), Ok(None));
        }
    }

    #[test]
    fn a_changed_or_shortened_frame_is_refused(frame in frame(), at: prop::sample::Index, flip in 1..=255_u8) {
        let mut encoded = frame.encode();
        let at = at.index(encoded.len());
        prop_assert!(Frame::decode(&encoded[..at].to_vec().into()).is_err());
        encoded[at] ^= flip;
        prop_assert!(Frame::decode(&encoded.into()).is_err());
    }

    #[test]
    fn a_frame_that_decodes_is_consistent_whatever_its_bytes(
        frame in frame(),
        edits in vec(any::<(prop::sample::Index, u8)>(), 1..6),
    ) {
        let edited = resealed(frame.encode(), |bytes| {
            edits.iter().for_each(|(at, byte)| *at.get_mut(bytes) = *byte);
        });
        if let Ok(frame) = Frame::decode(&edited) {
            prop_assert!(frame.inserted.iter().all(|it| (it.message.target as usize) < frame.targets.len()));
        }
    }

    #[test]
    fn a_payload_keeps_null_empty_order_and_repeats(
        key in of(bytes()),
        value in of(bytes()),
        headers in vec((prop_oneof![bytes(), Just(b"delay-for".to_vec())], of(bytes())), 0..6),
        (timestamp, due) in any::<(u64, u64)>(),
        cut: prop::sample::Index,
    ) {
        let headers: Vec<Header<'_>> = headers.iter().map(|(n, v)| (&n[..], v.as_deref())).collect();
        let request = Record { key: key.as_deref(), value: value.as_deref(), headers: &headers };
        let meta = Meta { timestamp: UnixMillis(timestamp), due: UnixMillis(due), ..full_meta() };
        let mut encoded = Vec::new();
        Payload::encode(&meta, request, &mut encoded);
        let decoded = Payload::decode(&encoded).unwrap();
        prop_assert_eq!((&decoded.meta, decoded.request()), (&meta, request));
        prop_assert_ne!(Payload::decode(&encoded[..cut.index(encoded.len())]), Ok(decoded));
    }
}

fn full_meta() -> Meta<'static> {
    let cadence = Cadence::Cron { expression: "0 2 * * *".into(), zone: "UTC".into() };
    let series = Series { cadence, times: Some(9), misfire: Misfire::Skip, shift_ms: 8, end: None };
    Meta {
        offset: IntakeOffset(1),
        timestamp: UnixMillis(20),
        due: UnixMillis(23),
        dialect: Dialect::Etf1,
        id: Some(b"id"),
        partition: Some(2),
        max_late_ms: Some(3),
        attempt: Some(4),
        moved: Some(Version { appended: UnixMillis(21), partition: 5, serial: Serial(6) }),
        recurrence: Some(Box::new(Recurrence { series, occurrence: 7, planned: UnixMillis(22) })),
        options: None,
    }
}

#[test]
fn a_later_release_may_add_skippable_sections_and_is_refused_for_anything_else() {
    let frame = Frame::default();
    let with_section = |tag| resealed(frame.encode(), |bytes| bytes.extend([tag, 1, 0, 0, 0, 9]));
    assert_eq!(Frame::decode(&with_section(200)), Ok(frame.clone()));
    assert_eq!(Frame::decode(&with_section(100)), Err(DecodeError::Newer));
    let next_version = resealed(frame.encode(), |bytes| bytes[4] += 1);
    assert_eq!(Frame::decode(&next_version), Err(DecodeError::Newer));
    assert_eq!(Frame::decode(&Bytes::from("hello, world")), Err(DecodeError::Foreign));
}

/// The expected bytes are worked out from `docs/storage.md`. They must never change.
#[test]
fn a_payload_with_every_field_has_the_documented_bytes() {
    let headers: [Header<'_>; 2] = [(b"delay-for", Some(b"1s")), (b"x", None)];
    let mut encoded = Vec::new();
    Payload::encode(
        &full_meta(),
        Record { key: None, value: Some(b"v"), headers: &headers },
        &mut encoded,
    );
    let expected: &[&[u8]] = &[
        &[1, 20, 6, 1],
        b"\x01\x02id",
        &[1, 4, 1, 3, 1, 4],
        &[1, 21, 10, 6],
        b"\x01\x00\x090 2 * * *\x03UTC",
        &[1, 9, 2, 8, 7, 22],
        b"\x00\x01\x01v",
        b"\x02\x01\x021s",
        b"\x00\x01x\x00",
    ];
    assert_eq!(encoded, expected.concat());
}

#[test]
fn every_kind_of_notice_has_the_documented_bytes() {
    let check = |notice: Notice, tag: u8, body: &[u8]| {
        let head = [b"KDID\x01", &[tag][..], &(body.len() as u32).to_le_bytes(), body, &[0; 4]];
        let expected = resealed(head.concat(), |_| {});
        assert_eq!(notice.encode(), expected);
        assert_eq!(Notice::decode(&expected), Ok(notice));
    };
    check(Notice::Pause { target: "a".into(), paused: true }, 1, b"\x01a\x01");
    check(
        Notice::PausedList { as_of: IdsOffset(9), targets: vec!["a".into()], overrides: [].into() },
        2,
        b"\x09\x01\x01a",
    );
    let rate = Rate::new(2.0);
    check(Notice::Limit { target: "a".into(), rate }, 3, b"\x01a\x01\xfd\0\0\0\0\0\0\0\x40");
    check(Notice::Redirect { target: "a".into(), to: Some("b".into()) }, 4, b"\x01a\x01\x01b");
    let usage = Usage { instance: "i".into(), sequence: 7, delivered: vec![("a".into(), 9)] };
    check(Notice::Usage(usage), 129, b"\x01i\x07\x01\x01a\x09");
    let ops: [(IdOp, &[u8]); 5] = [
        (IdOp::Schedule, &[0]),
        (IdOp::ScheduleSeries, &[1]),
        (IdOp::Cancel, &[2]),
        (IdOp::CancelDue(UnixMillis(5)), &[3, 5]),
        (IdOp::Reschedule(UnixMillis(6)), &[4, 6]),
    ];
    for (op, op_bytes) in ops {
        let version = Version { appended: UnixMillis(1), partition: 2, serial: Serial(3) };
        let notice = Notice::Requests(vec![Announcement { hash: NameHash([7; 16]), op, version }]);
        check(notice, 0, &[&[1], &[7; 16][..], op_bytes, &[1, 4, 3]].concat());
    }
}

#[test]
fn an_unknown_operation_or_header_code_shows_a_later_release() {
    let version = Version { appended: UnixMillis(1), partition: 2, serial: Serial(3) };
    let announcement = Announcement { hash: NameHash([7; 16]), op: IdOp::Cancel, version };
    let notice = resealed(Notice::Requests(vec![announcement]).encode(), |bytes| {
        let operation = bytes.len() - 4;
        bytes[operation] = 5;
    });
    assert_eq!(Notice::decode(&notice), Err(DecodeError::Newer));

    let mut payload = Vec::new();
    Payload::encode(&full_meta(), Record::default(), &mut payload);
    payload.extend([200, 0]);
    assert_eq!(Payload::decode(&payload), Err(DecodeError::Newer));
}

/// The expected bytes are worked out from `docs/storage.md`. They must never change.
#[test]
fn options_cancels_and_summaries_have_the_documented_bytes() {
    let version = |n: u64| Version { appended: UnixMillis(n), partition: 1, serial: Serial(n + 1) };
    let own = Summary {
        first: version(10),
        winner: version(12),
        floor: Some(version(14)),
        overwrites: true,
        replaces: false,
        is_confirmed: true,
        planned: UnixMillis(16),
        moved: Some(Move { by: version(17), due: UnixMillis(19), max_wait_ms: Some(20) }),
        series: Some(SeriesPlace { timing: 21, anchor: UnixMillis(22), occurrence: 23 }),
        remembered_until: Some(UnixMillis(25)),
    };
    let summary = [
        10, 2, 11, 12, 2, 13, 1, 14, 2, 15, 1, 0, 1, 16, 1, 17, 2, 18, 19, 1, 20, 1, 21, 22, 23, 1,
        25,
    ];
    let standing = Standing {
        stage: Stage::Lent,
        offers: 8,
        attempt: 9,
        behind: Some(version(26)),
        reschedule: None,
        has_answered: false,
        has_checked: true,
    };
    let condition = Some(Condition { own, merged: None, standing, target: "t".into() });
    let options = Options {
        remember_ms: Some(7),
        pause: Some((true, version(8))),
        condition,
        cancels_below: 29,
        origin: Some("s".into()),
    };
    let cadence =
        Cadence::Months { months: 1, anchor: UnixMillis(2), first: 3, zone: "UTC".into() };
    let series = Series {
        cadence,
        times: None,
        misfire: Misfire::Once,
        shift_ms: 0,
        end: Some(UnixMillis(6)),
    };
    let recurrence = Some(Box::new(Recurrence { series, occurrence: 4, planned: UnixMillis(5) }));
    let meta = Meta { recurrence, options: Some(options.into()), ..Meta::default() };
    let (headers, mut encoded): ([Header<'_>; 1], _) = ([(b"delay-tag", Some(b"a"))], Vec::new());
    Payload::encode(&meta, Record { headers: &headers, ..Record::default() }, &mut encoded);
    let expected: &[&[u8]] = &[
        &[0; 9],
        b"\x01\x02\x01\x02\x03\x03UTC\0\0\0\x04\x05\0\0",
        &[255],
        &[1, 6, 1, 1, 7, 1, 1, 8, 2, 9, 1],
        &summary,
        b"\0\x04\x08\x09\x01\x1a\x02\x1b\0\0\x01\x01t\x1d\x01\x01s",
        b"\x05\x01\x01a",
    ];
    assert_eq!(encoded, expected.concat());
    assert_eq!(Payload::decode(&encoded).unwrap().meta, meta);

    let filter = Filter {
        tags: vec![b"a".into()],
        series: true,
        until: Some(UnixMillis(3)),
        ..Filter::default()
    };
    let selector = Selector::Filter(filter.into(), IdsOffset(4));
    let added = vec![Cancel { number: 2, selector, below: Serial(5), before: UnixMillis(6) }];
    let frame = Frame { cancels: CancelChanges { added, done_below: 7 }, ..Frame::default() };
    let section =
        b"\x07\x16\0\0\0\x01\x02\x01\0\x01\x01a\0\0\0\x01\0\x01\x03\0\0\0\0\x04\x05\x06\x07";
    let encoded = frame.encode();
    assert!(encoded[..encoded.len() - 4].ends_with(section), "{encoded:?}");
    assert_eq!(Frame::decode(&encoded.into()), Ok(frame));
}
