//! Passes librdkafka's logs and errors to `tracing`.
//!
//! Invariant: however many clients fail, each kind of error is one warning per quiet period.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Error, RDKafkaErrorCode};

const QUIET_PERIOD: Duration = Duration::from_secs(30);
const SYSLOG_WARNING: i32 = 4;

/// Keyed by librdkafka's facilities and error codes, of which there is a fixed number.
static LAST_WARNED: Mutex<BTreeMap<String, Instant>> = Mutex::new(BTreeMap::new());

pub(super) fn line(syslog_level: i32, facility: &str, text: &str) {
    // FAIL comes again as an error. CONFWARN is about one set of overrides serving all clients.
    // TERMINATE counts a record whose report is being handed over as still unsent.
    let noise = matches!(facility, "FAIL" | "CONFWARN" | "TERMINATE");
    // These are routine in a hand-over, and the worker reports transactions that go on failing.
    let transactional = matches!(facility, "GETPID" | "ADDOFFSETS" | "ADDPARTS" | "TXNERR");
    if syslog_level > SYSLOG_WARNING || noise || transactional {
        tracing::debug!(target: "librdkafka", facility, "{text}");
    } else {
        warn_sparingly(facility, text);
    }
}

pub(super) fn error(error: &Error) {
    if error.code == RDKafkaErrorCode::AllBrokersDown {
        // It names no cause, and follows an error that does.
        tracing::debug!(target: "librdkafka", "{error}");
    } else {
        warn_sparingly(&format!("{:?}", error.code), &error.detail);
    }
}

pub(super) fn failure(result: Result<(), impl Into<Error>>) {
    if let Err(failure) = result {
        error(&failure.into());
    }
}

pub(super) fn warn_sparingly(kind: &str, text: &str) {
    if may_warn(kind, Instant::now()) {
        tracing::warn!(target: "librdkafka", kind, "{text}");
    } else {
        tracing::debug!(target: "librdkafka", kind, "{text}");
    }
}

fn may_warn(kind: &str, now: Instant) -> bool {
    let mut last_warned = LAST_WARNED.lock();
    let due = last_warned.get(kind).is_none_or(|&last| now >= last + QUIET_PERIOD);
    if due {
        last_warned.insert(kind.to_owned(), now);
    }
    due
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeated_warning_waits_but_hides_no_other_kind() {
        let now = Instant::now();
        assert!(may_warn("first", now));
        assert!(!may_warn("first", now + QUIET_PERIOD / 2));
        assert!(may_warn("second", now + QUIET_PERIOD / 2));
        assert!(may_warn("first", now + QUIET_PERIOD));
    }
}
