//! No record panics the parser, and a refusal is always a short line of text.
#![no_main]

use kdelay_protocol::{Dialect, Header, Record, Request, Rules, Source, UnixMillis};

const NAMES: [&str; 27] = [
    "delay-target",
    "delay-for",
    "delay-until",
    "delay-id",
    "delay-op",
    "delay-partition",
    "delay-spread",
    "delay-max-late",
    "delay-backoff",
    "delay-cron",
    "delay-every",
    "delay-times",
    "delay-misfire",
    "delay-zone",
    "x-delay",
    "delay-level",
    "delayed-attempt",
    "delayed-target",
    "scheduler-epoch",
    "scheduler-target-topic",
    "scheduler-target-key",
    "delay-other",
    "delay-end",
    "delay-tag",
    "delay-if-pending",
    "delay-max-wait",
    "delay-remember",
];

// The input is a byte of options, then lines that each begin with a letter for a header's name.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&options, lines)) = data.split_first() else { return };
    let lines = lines.split(|&byte| byte == b'\n').filter_map(<[u8]>::split_first);
    let named = |letter: u8| NAMES.get(usize::from(letter.wrapping_sub(b'a')));
    let headers: Vec<Header<'_>> = lines
        .map(|(&letter, rest)| named(letter).map_or((rest, None), |it| (it.as_bytes(), Some(rest))))
        .collect();
    let rules = Rules {
        dialect: if options & 1 == 0 { Dialect::Kdelay } else { Dialect::Etf1 },
        default_target: (options & 2 == 0).then(|| "orders".into()),
        default_zone: (options & 4 == 0).then(|| "Europe/Berlin".parse().unwrap()),
        ..Rules::default()
    };
    let timestamp =
        UnixMillis([1_798_200_000_000, 0, i64::MAX as u64, 1 << 47][usize::from(options >> 3 & 3)]);
    let source = Source { topic: "delay", partition: 0, offset: 0, timestamp, occurrence: None };
    let record = Record {
        key: Some(b"key"),
        value: (options & 32 == 0).then_some(b"value"),
        headers: &headers,
    };
    match rules.read(record, source) {
        Ok(Request::Schedule(schedule)) => {
            assert!(schedule.due <= UnixMillis::MAX_DUE);
            let next = schedule.series.and_then(|series| series.next_after(schedule.due));
            assert!(next.is_none_or(|next| next > schedule.due));
        }
        Ok(_) => {}
        Err(refusal) => {
            assert!(refusal.detail.len() <= 1_000 && !refusal.detail.contains(char::is_control))
        }
    }
});
