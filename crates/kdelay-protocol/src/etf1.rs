//! Reads a request in the dialect of etf1/kafka-message-scheduler.
//!
//! Invariant: a null value cancels whatever its headers say, since that scheduler's own
//! tombstones keep them. Of a repeated header the first counts.

use crate::controls::parse_value;
use crate::header::{SCHEDULER_EPOCH, SCHEDULER_TARGET_TOPIC};
use crate::instant::PLAUSIBLE_MILLIS;
use crate::request::checked_id;
use crate::rules::checked_topic;
use crate::{ParseError, Record, Refusal, Request, Rules, Schedule, Source, UnixMillis};

/// Adds to a refusal whatever is readable of the request's due time, target and id.
pub(crate) fn describe(rules: &Rules, record: Record<'_>, refusal: Refusal) -> Refusal {
    let due = epoch(record).ok().flatten().or(refusal.due);
    Refusal { due, ..refusal }.naming(target(rules, record).ok(), id(record).ok())
}

pub(crate) fn request<'a>(
    rules: &'a Rules,
    record: Record<'a>,
    source: Source<'_>,
) -> Result<Request<'a>, Refusal> {
    let id = id(record)?;
    if record.value.is_none() {
        return Ok(Request::Cancel { target: None, id, due: epoch(record).ok().flatten() });
    }
    let target = target(rules, record)?;
    let by_default = || Some(source.timestamp.saturating_add(rules.default_delay?).clamped());
    let due = epoch(record)?.or_else(by_default).ok_or_else(|| {
        Refusal::invalid("scheduler-epoch is missing; add it, with the due time in Unix seconds")
    })?;
    // These producers may send zero or seconds as the timestamp, which says nothing of the delay.
    if PLAUSIBLE_MILLIS.contains(&source.timestamp.0) {
        rules.check_delay(SCHEDULER_EPOCH, due.since(source.timestamp))?;
    }
    rules.check_allowed(target).map_err(|refusal| refusal.due_at(due))?;
    Ok(Request::Schedule(Schedule { target, id: Some(id), due, ..Schedule::default() }))
}

fn id(record: Record<'_>) -> Result<&[u8], Refusal> {
    let key = record.key.ok_or_else(|| {
        Refusal::invalid("the key is null, and on an etf1 intake it is the message's id; set one")
    })?;
    checked_id(key).map_err(|error| Refusal::bad_value("the key", error))
}

fn target<'a>(rules: &'a Rules, record: Record<'a>) -> Result<&'a str, Refusal> {
    match record.first_header(SCHEDULER_TARGET_TOPIC) {
        Some(value) => parse_value(SCHEDULER_TARGET_TOPIC, value, checked_topic),
        None => rules.target_without(SCHEDULER_TARGET_TOPIC),
    }
}

fn epoch(record: Record<'_>) -> Result<Option<UnixMillis>, Refusal> {
    let parse = |text: &str| match text.parse::<u64>() {
        Ok(seconds) if seconds < PLAUSIBLE_MILLIS.start => Ok(UnixMillis(seconds * 1000)),
        Ok(_) => Err(ParseError::new(text, "looks like milliseconds or finer; give Unix seconds")),
        Err(_) => Err(ParseError::new(text, "is not a time; give whole Unix seconds")),
    };
    let value = record.first_header(SCHEDULER_EPOCH);
    value.map(|value| parse_value(SCHEDULER_EPOCH, value, parse)).transpose()
}
