//! The record headers that kdelay reads and writes.
//!
//! Producers build a request's headers with [`RequestBuilder`]. Consumers find the names of a
//! delivery's in [`header`], and read its `delayed-source` with [`Source`].
//!
//! Invariant: nothing here does I/O or reads a clock, so a record means the same on every
//! instance and at every replay. No record causes a panic.
//!
//! ```
//! use std::time::Duration;
//! use kdelay_protocol::RequestBuilder;
//!
//! let headers =
//!     RequestBuilder::schedule("orders", Duration::from_secs(900)).id("order-42").headers();
//! assert_eq!(headers[1], ("delay-for", b"15m".to_vec()));
//! ```

#![warn(missing_docs)]

mod builder;
mod controls;
mod cron;
mod dead_letter;
mod delivery;
mod duration;
mod etf1;
mod event;
pub mod header;
mod instant;
mod keyword;
mod millis;
mod months;
mod read;
mod record;
mod refusal;
mod request;
mod rules;
mod series;
mod text;
mod timing;
mod zone;

pub use builder::{Cancelling, OneShot, Pausing, Recurring, RequestBuilder, Rescheduling, When};
pub use duration::{format_duration, parse_duration};
pub use instant::parse_instant;
pub use millis::UnixMillis;
pub use record::Source;
pub use refusal::Reason;
pub use request::{IfPending, MAX_ID_BYTES, MAX_TAG_BYTES, MAX_TAGS};
pub use series::Misfire;
pub use text::ParseError;
pub use zone::Zone;

// What only the service needs is hidden, and may change in any release.
#[doc(hidden)]
pub use self::{
    dead_letter::{Resend, ResendError, Resent, dead_letter_headers},
    delivery::Stamp,
    event::{Event, EventKind},
    record::{Header, Record},
    refusal::Refusal,
    request::{Request, Schedule},
    rules::{COMPANION_SUFFIXES, Dialect, MAX_TOPIC_BYTES, Rules, checked_topic},
    series::{Cadence, Series},
    text::tidy,
    timing::stated_start,
};
