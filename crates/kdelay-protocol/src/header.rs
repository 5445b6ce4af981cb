//! Header names, as kdelay writes them. It reads them in any case.

/// The topic to deliver to.
pub const TARGET: &str = "delay-target";
/// A duration from the request's timestamp.
pub const FOR: &str = "delay-for";
/// An instant.
pub const UNTIL: &str = "delay-until";
/// The caller's name for the message.
pub const ID: &str = "delay-id";
/// `schedule`, `cancel`, `reschedule`, `pause` or `resume`.
pub const OP: &str = "delay-op";
/// The partition to deliver to.
pub const PARTITION: &str = "delay-partition";
/// A duration within which an offset is added to the due time.
pub const SPREAD: &str = "delay-spread";
/// The lateness past which a message is dead-lettered.
pub const MAX_LATE: &str = "delay-max-late";
/// A retry ladder.
pub const BACKOFF: &str = "delay-backoff";
/// A cron expression.
pub const CRON: &str = "delay-cron";
/// The interval of a fixed-rate series.
pub const EVERY: &str = "delay-every";
/// How many occurrences a series has.
pub const TIMES: &str = "delay-times";
/// What a series does with missed occurrences.
pub const MISFIRE: &str = "delay-misfire";
/// The instant after which a series has no occurrence.
pub const END: &str = "delay-end";
/// A label to cancel or list by. It may be repeated.
pub const TAG: &str = "delay-tag";
/// What to do when the id is pending: see [`IfPending`](crate::IfPending).
pub const IF_PENDING: &str = "delay-if-pending";
/// How long replacements may postpone a message, counted from the first request.
pub const MAX_WAIT: &str = "delay-max-wait";
/// How long the id still counts as pending once it is delivered.
pub const REMEMBER: &str = "delay-remember";
/// An IANA time zone.
pub const ZONE: &str = "delay-zone";
/// RocketMQ's delay level, 1 to 18.
pub const LEVEL: &str = "delay-level";
/// RabbitMQ's delay, in milliseconds.
pub const X_DELAY: &str = "x-delay";

/// The due time, in Unix milliseconds.
pub const DELAYED_DUE: &str = "delayed-due";
/// Where the request lies: see [`Source`](crate::Source).
pub const DELAYED_SOURCE: &str = "delayed-source";
/// The id of a named message.
pub const DELAYED_ID: &str = "delayed-id";
/// One for each of the message's tags.
pub const DELAYED_TAG: &str = "delayed-tag";
/// How many steps of a retry ladder have been taken.
pub const DELAYED_ATTEMPT: &str = "delayed-attempt";
/// The target for which those steps were taken.
pub const DELAYED_TARGET: &str = "delayed-target";
/// A dead letter's [`Reason`](crate::Reason).
pub const DELAYED_ERROR: &str = "delayed-error";
/// A dead letter's cause and fix, in a sentence.
pub const DELAYED_ERROR_DETAIL: &str = "delayed-error-detail";

/// As a request's last header: the name of the token with which the API was asked to send it.
#[doc(hidden)]
pub const DELAYED_BY: &str = "delayed-by";
/// As a request's last header: it resends a dead letter. Its source, and after a space its id.
#[doc(hidden)]
pub const DELAYED_RESEND: &str = "delayed-resend";
/// As a request's last header: what `kdelay import` knows of the message.
#[doc(hidden)]
pub const IMPORT: &str = "delay-import";

/// etf1 request: the due time, in Unix seconds.
pub const SCHEDULER_EPOCH: &str = "scheduler-epoch";
/// etf1 request: the topic to deliver to.
pub const SCHEDULER_TARGET_TOPIC: &str = "scheduler-target-topic";
/// etf1 request: the delivery's key.
pub const SCHEDULER_TARGET_KEY: &str = "scheduler-target-key";
/// etf1 delivery: the request's timestamp, in Unix seconds.
pub(crate) const SCHEDULER_TIMESTAMP: &str = "scheduler-timestamp";
/// etf1 delivery: the request's key.
pub(crate) const SCHEDULER_KEY: &str = "scheduler-key";
/// etf1 delivery: the intake topic.
pub(crate) const SCHEDULER_TOPIC: &str = "scheduler-topic";

pub(crate) fn is(name: &[u8], known: &str) -> bool {
    name.eq_ignore_ascii_case(known.as_bytes())
}

pub(crate) fn is_any(name: &[u8], known: &[&str]) -> bool {
    known.iter().any(|known| is(name, known))
}

/// `delay-target` for a cancel by tag that applies to every target.
pub const EVERY_TARGET: &str = "*";

/// Whether the header instructs kdelay, or would if it were spelt right.
pub(crate) fn is_control(name: &[u8]) -> bool {
    has_prefix(name, "delay-") || is(name, X_DELAY)
}

/// Whether kdelay added the header on an earlier trip.
pub(crate) fn is_stamp(name: &[u8]) -> bool {
    has_prefix(name, "delayed-")
}

fn has_prefix(name: &[u8], prefix: &str) -> bool {
    name.get(..prefix.len()).is_some_and(|start| is(start, prefix))
}
