//! The protocol as its users see it, and the helpers that the tests share.

mod deliveries;
mod etf1;
mod months;
mod options;
mod properties;
mod requests;
mod series;
mod times;

use std::time::Duration;

use kdelay_protocol::*;

/// 2026-02-01T00:00:00.123Z, the timestamp of every request here.
const NOW: u64 = 1_769_904_000_123;
/// 2026-03-01T09:00:00Z.
const MARCH: u64 = 1_772_355_600_000;
const SOURCE: Source = Source {
    topic: "delay",
    partition: 3,
    offset: 17,
    timestamp: UnixMillis(NOW),
    occurrence: None,
};

type Owned = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// Headers written as `name=value|name=value`. A name alone has a null value.
fn headers(text: &str) -> Vec<Header<'_>> {
    let entries = text.split('|').filter(|entry| !entry.is_empty());
    entries
        .map(|entry| match entry.split_once('=') {
            Some((name, value)) => (name.as_bytes(), Some(value.as_bytes())),
            None => (entry.as_bytes(), None),
        })
        .collect()
}

/// The inverse of [`headers`].
fn written(headers: &Owned) -> String {
    let entries = headers.iter().map(|(name, value)| match value {
        Some(value) => [&name[..], b"=", value].concat(),
        None => name.clone(),
    });
    String::from_utf8(entries.collect::<Vec<_>>().join(&b'|')).unwrap()
}

fn borrowed(headers: &Owned) -> Vec<Header<'_>> {
    headers.iter().map(|(name, value)| (&name[..], value.as_deref())).collect()
}

fn collect_into(list: &mut Owned) -> impl FnMut(&[u8], Option<&[u8]>) {
    |name, value| list.push((name.to_vec(), value.map(<[u8]>::to_vec)))
}

fn record<'a>(headers: &'a [Header<'a>]) -> Record<'a> {
    Record { key: Some(b"key"), value: Some(b"value"), headers }
}

/// Leaks, so that a test can hold the result without holding what it borrows.
fn read_at(rules: &Rules, text: &str, source: Source) -> Result<Request<'static>, Refusal> {
    let headers = headers(text.to_owned().leak()).leak();
    Box::leak(Box::new(rules.clone())).read(record(headers), source)
}

/// Reads a request for the target `orders`.
fn read(text: &str) -> Result<Request<'static>, Refusal> {
    read_at(&Rules::default(), &format!("delay-target=orders|{text}"), SOURCE)
}

#[track_caller]
fn scheduled<'a>(result: Result<Request<'a>, Refusal>) -> Schedule<'a> {
    match result {
        Ok(Request::Schedule(schedule)) => schedule,
        other => panic!("expected a schedule, got {other:?}"),
    }
}

#[track_caller]
fn assert_invalid(text: &str, cause: &str) {
    let refusal = read(text).expect_err(text);
    assert_eq!(refusal.reason, Reason::InvalidRequest, "{text}");
    assert!(refusal.detail.contains(cause), "{text}: {refusal}");
}

fn instant(text: &str) -> UnixMillis {
    UnixMillis(text.parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64)
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn delivery(dialect: Dialect, request: Record, schedule: &Schedule) -> Owned {
    let Schedule { due, target, id, attempt, .. } = *schedule;
    let mut headers = Owned::new();
    let stamp = Stamp { source: SOURCE, due, target, id, attempt };
    dialect.delivery_headers(request, &stamp, collect_into(&mut headers));
    headers
}

fn dead_letter(request: Record, due: Option<u64>, reason: Reason) -> Owned {
    let mut headers = Owned::new();
    dead_letter_headers(
        request,
        SOURCE,
        due.map(UnixMillis),
        reason,
        "why",
        collect_into(&mut headers),
    );
    headers
}
