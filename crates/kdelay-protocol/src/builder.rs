//! Builds a request's headers, for Rust producers.
//!
//! Invariant: a kind of request offers only its own options. Values, such as a topic name or a
//! cron expression, and options that need an id, are checked by the service.

use std::marker::PhantomData;
use std::time::{Duration, SystemTime};

use crate::duration::format_duration;
use crate::read::Op;
use crate::{IfPending, Misfire, UnixMillis, Zone, header};

/// A time, relative or absolute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum When {
    /// This long after the request's timestamp.
    After(Duration),
    /// At this instant.
    At(UnixMillis),
    /// This many calendar months after the request's timestamp, in its zone or the intake's.
    AfterMonths(u32),
}

impl From<Duration> for When {
    fn from(delay: Duration) -> Self {
        Self::After(delay)
    }
}

impl From<UnixMillis> for When {
    fn from(instant: UnixMillis) -> Self {
        Self::At(instant)
    }
}

/// Rounds up, as a due time must.
impl From<SystemTime> for When {
    fn from(time: SystemTime) -> Self {
        let since_1970 = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self::At(UnixMillis(0).saturating_add(since_1970))
    }
}

/// The headers of one request. Put them on a record with any Kafka client.
///
/// Use a named message's id as the record's key. Its requests then share a partition, which keeps
/// their order; between two partitions only timestamps decide, and those can tie.
///
/// ```
/// use std::time::Duration;
/// use kdelay_protocol::{Misfire, RequestBuilder};
///
/// let nightly = RequestBuilder::cron("jobs", "report", "0 2 * * *", &"Europe/Berlin".parse()?)
///     .misfire(Misfire::Skip)
///     .spread(Duration::from_secs(600));
/// assert_eq!(nightly.headers().len(), 6);
///
/// let stop = RequestBuilder::cancel("jobs", "report").headers();
/// assert_eq!(stop[2], ("delay-op", b"cancel".to_vec()));
/// # Ok::<(), kdelay_protocol::ParseError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct RequestBuilder<Kind> {
    headers: Vec<(&'static str, Vec<u8>)>,
    kind: PhantomData<Kind>,
}

/// Marks a [`RequestBuilder`] for a message that is delivered once.
#[derive(Clone, Copy, Debug)]
pub enum OneShot {}

/// Marks a [`RequestBuilder`] for a series.
#[derive(Clone, Copy, Debug)]
pub enum Recurring {}

/// Marks a [`RequestBuilder`] for a reschedule.
#[derive(Clone, Copy, Debug)]
pub enum Rescheduling {}

/// Marks a [`RequestBuilder`] for a cancel.
#[derive(Clone, Copy, Debug)]
pub enum Cancelling {}

/// Marks a [`RequestBuilder`] for a pause or a resume.
#[derive(Clone, Copy, Debug)]
pub enum Pausing {}

impl<Kind> RequestBuilder<Kind> {
    /// Each header's name and value.
    pub fn headers(self) -> Vec<(&'static str, Vec<u8>)> {
        self.headers
    }

    fn to(target: &str) -> Self {
        Self { headers: Vec::new(), kind: PhantomData }.set(header::TARGET, target)
    }

    fn set(mut self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        self.headers.retain(|&(earlier, _)| earlier != name);
        self.headers.push((name, value.as_ref().to_vec()));
        self
    }

    fn time(mut self, when: When) -> Self {
        self.headers.retain(|&(name, _)| name != header::FOR && name != header::UNTIL);
        match when {
            When::After(delay) => self.set(header::FOR, format_duration(delay)),
            When::AfterMonths(months) => self.set(header::FOR, format!("{months}mo")),
            When::At(instant) => self.set(header::UNTIL, format_instant(instant)),
        }
    }
}

impl RequestBuilder<OneShot> {
    /// Delivers to `target` after a `Duration`, or at a `SystemTime` or [`UnixMillis`].
    pub fn schedule(target: &str, when: impl Into<When>) -> Self {
        Self::to(target).time(when.into())
    }

    /// Delivers to `target` after the next step of `ladder`. Copy the failed record's headers
    /// too: they count the steps taken.
    pub fn retry(target: &str, ladder: &[Duration]) -> Self {
        let steps: Vec<_> = ladder.iter().copied().map(format_duration).collect();
        Self::to(target).set(header::BACKOFF, steps.join(","))
    }

    /// Names the message, so that it can be cancelled, rescheduled or replaced.
    pub fn id(self, id: impl AsRef<[u8]>) -> Self {
        self.set(header::ID, id)
    }

    /// Replacements of this id postpone it no longer than `limit` from the first of them.
    pub fn max_wait(self, limit: Duration) -> Self {
        self.set(header::MAX_WAIT, format_duration(limit))
    }

    /// The calendar for [`When::AfterMonths`].
    pub fn zone(self, zone: &Zone) -> Self {
        self.set(header::ZONE, zone.name())
    }
}

impl RequestBuilder<Recurring> {
    /// Delivers to `target` whenever the clocks of `zone` match `expression`.
    pub fn cron(target: &str, id: impl AsRef<[u8]>, expression: &str, zone: &Zone) -> Self {
        Self::to(target)
            .set(header::ID, id)
            .set(header::CRON, expression)
            .set(header::ZONE, zone.name())
    }

    /// Delivers to `target` at each multiple of `interval` since the start, or since 1970.
    /// An interval under 100 ms is refused.
    pub fn every(target: &str, id: impl AsRef<[u8]>, interval: Duration) -> Self {
        Self::to(target).set(header::ID, id).set(header::EVERY, format_duration(interval))
    }

    /// Delivers to `target` every so many months, on the start's day and at its local time in
    /// `zone`. A month without that day has it on its last.
    pub fn every_months(target: &str, id: impl AsRef<[u8]>, months: u32, zone: &Zone) -> Self {
        Self::to(target)
            .set(header::ID, id)
            .set(header::EVERY, format!("{months}mo"))
            .set(header::ZONE, zone.name())
    }

    /// Fires nothing after `instant`.
    pub fn end(self, instant: impl Into<UnixMillis>) -> Self {
        self.set(header::END, format_instant(instant.into()))
    }

    /// Fires nothing before `when`.
    pub fn start(self, when: impl Into<When>) -> Self {
        self.time(when.into())
    }

    /// Ends the series after this many occurrences.
    pub fn times(self, times: u64) -> Self {
        self.set(header::TIMES, times.to_string())
    }

    /// Says what to do with missed occurrences.
    pub fn misfire(self, misfire: Misfire) -> Self {
        self.set(header::MISFIRE, misfire.as_str())
    }
}

impl RequestBuilder<Rescheduling> {
    /// Moves a pending message to `when` and keeps its payload.
    pub fn reschedule(target: &str, id: impl AsRef<[u8]>, when: impl Into<When>) -> Self {
        Self::to(target)
            .set(header::ID, id)
            .set(header::OP, Op::Reschedule.as_str())
            .time(when.into())
    }

    /// Adds an offset within `window` to the new time.
    pub fn spread(self, window: Duration) -> Self {
        self.set(header::SPREAD, format_duration(window))
    }
}

impl RequestBuilder<Cancelling> {
    /// Drops a pending message or series.
    pub fn cancel(target: &str, id: impl AsRef<[u8]>) -> Self {
        Self::to(target).set(header::ID, id).set(header::OP, Op::Cancel.as_str())
    }

    /// Drops every earlier message and series with `tag`. The target `*` stands for all.
    pub fn cancel_tag(target: &str, tag: impl AsRef<[u8]>) -> Self {
        Self::to(target).set(header::TAG, tag).set(header::OP, Op::Cancel.as_str())
    }
}

impl RequestBuilder<Pausing> {
    /// Holds a pending message or series until it is resumed.
    pub fn pause(target: &str, id: impl AsRef<[u8]>) -> Self {
        Self::to(target).set(header::ID, id).set(header::OP, Op::Pause.as_str())
    }

    /// Lets a paused message or series go on.
    pub fn resume(target: &str, id: impl AsRef<[u8]>) -> Self {
        Self::to(target).set(header::ID, id).set(header::OP, Op::Resume.as_str())
    }
}

macro_rules! schedule_options {
    ($($kind:ty),*) => {$(
        impl RequestBuilder<$kind> {
            /// Delivers to this partition, whatever the key.
            pub fn partition(self, partition: i32) -> Self {
                self.set(header::PARTITION, partition.to_string())
            }

            /// Adds an offset within `window` to the due time, to flatten a burst.
            pub fn spread(self, window: Duration) -> Self {
                self.set(header::SPREAD, format_duration(window))
            }

            /// Adds a label to cancel or list it by. It may have [eight](crate::MAX_TAGS).
            pub fn tag(mut self, tag: impl AsRef<[u8]>) -> Self {
                self.headers.push((header::TAG, tag.as_ref().to_vec()));
                self
            }

            /// Says what to do if its id is pending.
            pub fn if_pending(self, choice: IfPending) -> Self {
                self.set(header::IF_PENDING, choice.as_str())
            }

            /// Has its id count as pending for `span` after it is delivered or finished.
            pub fn remember(self, span: Duration) -> Self {
                self.set(header::REMEMBER, format_duration(span))
            }

            /// Dead-letters the message if it would be later than `limit`.
            pub fn max_late(self, limit: Duration) -> Self {
                self.set(header::MAX_LATE, format_duration(limit))
            }
        }
    )*};
}
schedule_options!(OneShot, Recurring);

/// Milliseconds where they have the usual 13 digits. Others might be refused as another unit.
pub(crate) fn format_instant(instant: UnixMillis) -> String {
    let millis = instant.to_string();
    if millis.len() == 13 { millis } else { instant.to_rfc3339() }
}
