//! A Kafka record and its place, borrowed from whichever client read it.

use std::fmt;

use crate::text::tidy_bytes;
use crate::{UnixMillis, header};

/// A header's name and its value, which may be null. Neither need be UTF-8.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// The parts of a record that its producer chose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    /// The key, or null.
    pub key: Option<&'a [u8]>,
    /// The value, or null.
    pub value: Option<&'a [u8]>,
    /// Every header, in order and with repeats.
    pub headers: &'a [Header<'a>],
}

impl<'a> Record<'a> {
    /// The value of the last header called `name` in any case, unless that is null.
    pub fn last_header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().rfind(|(found, _)| header::is(found, name))?.1
    }

    /// The values of its `delay-tag` headers, as the service reads them. A retry without any keeps
    /// those of the delivery that it copies.
    pub fn tags(&self) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        let has = |name| self.values(name).next().is_some();
        let is_retry = has(header::BACKOFF) && !has(header::TAG);
        self.values(if is_retry { header::DELAYED_TAG } else { header::TAG })
    }

    fn values(&self, name: &'static str) -> impl Iterator<Item = &'a [u8]> + Clone + use<'a> {
        let found = self.headers.iter().filter(move |(found, _)| header::is(found, name));
        found.filter_map(|&(_, value)| value.map(tidy_bytes)).filter(|value| !value.is_empty())
    }

    pub(crate) fn first_header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers.iter().find(|(found, _)| header::is(found, name))?.1
    }
}

/// Where a request lies. Displays as `topic/partition/offset@timestamp`, plus `#n` in a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Source<'a> {
    /// The intake topic.
    pub topic: &'a str,
    /// The intake partition.
    pub partition: i32,
    /// The request's offset.
    pub offset: u64,
    /// The request's timestamp, from which delays count.
    pub timestamp: UnixMillis,
    /// Which occurrence of a series this is, from 1.
    pub occurrence: Option<u64>,
}

impl<'a> Source<'a> {
    /// Reads a `delayed-source` header.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (topic, rest) = text.split_once('/').filter(|(topic, _)| !topic.is_empty())?;
        let (partition, rest) = rest.split_once('/')?;
        let (offset, rest) = rest.split_once('@')?;
        let (timestamp, occurrence) = match rest.split_once('#') {
            Some((timestamp, occurrence)) => (timestamp, Some(occurrence.parse().ok()?)),
            None => (rest, None),
        };
        Some(Self {
            topic,
            partition: partition.parse().ok()?,
            offset: offset.parse().ok()?,
            timestamp: UnixMillis(timestamp.parse().ok()?),
            occurrence,
        })
    }
}

impl Source<'_> {
    /// Every delivery carries one, and `format_args!` would take a tenth of the time to make it.
    pub(crate) fn write_to(&self, out: &mut impl fmt::Write) -> fmt::Result {
        let mut digits = itoa::Buffer::new();
        out.write_str(self.topic)?;
        out.write_char('/')?;
        out.write_str(digits.format(self.partition))?;
        let numbers =
            [('/', Some(self.offset)), ('@', Some(self.timestamp.0)), ('#', self.occurrence)];
        for (mark, number) in numbers {
            if let Some(number) = number {
                out.write_char(mark)?;
                out.write_str(digits.format(number))?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write_to(f)
    }
}
