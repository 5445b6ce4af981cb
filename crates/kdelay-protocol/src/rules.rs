//! An intake's settings, and the limits that they put on a request.
//!
//! Invariant: no setting lets a request write to kdelay's or Kafka's own topics.

use std::fmt;
use std::time::Duration;

use crate::duration::format_duration;
use crate::keyword::keyword_enum;
use crate::text::Quoted;
use crate::{ParseError, Reason, Refusal, Zone};

/// The longest that ten calendar years can be.
const TEN_YEARS: Duration = Duration::from_secs(3653 * 24 * 3600);
/// The longest name that Kafka gives a topic.
pub const MAX_TOPIC_BYTES: usize = 249;
/// What follows an intake's name in the names of its other topics.
pub const COMPANION_SUFFIXES: [&str; 5] = [".state", ".ids", ".dead", ".events", ".done"];

keyword_enum! {
    /// The wire format of an intake's requests.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub enum Dialect {
        /// The `delay-*` headers.
        #[default]
        Kdelay = "kdelay",
        /// The `scheduler-*` headers of etf1/kafka-message-scheduler.
        Etf1 = "etf1",
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// How one intake reads its requests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    /// The wire format.
    pub dialect: Dialect,
    /// The target of a request that names none.
    pub default_target: Option<String>,
    /// The delay of a request that names no time.
    pub default_delay: Option<Duration>,
    /// The zone of a request that names none.
    pub default_zone: Option<Zone>,
    /// The longest delay; ten years by default.
    pub max_delay: Duration,
    /// Patterns in which `*` stands for any run of characters. Empty allows every target.
    pub allowed_targets: Vec<String>,
    /// Every intake of this process. They and their companion topics are never targets.
    pub intakes: Vec<String>,
}

impl Default for Rules {
    fn default() -> Self {
        Self {
            dialect: Dialect::default(),
            default_target: None,
            default_delay: None,
            default_zone: None,
            max_delay: TEN_YEARS,
            allowed_targets: Vec::new(),
            intakes: Vec::new(),
        }
    }
}

impl Rules {
    /// Checks that `target` is a legal topic name, and one that this intake may deliver to.
    pub fn check_target(&self, target: &str) -> Result<(), Refusal> {
        checked_topic(target).map_err(|error| Refusal::bad_value("target", error))?;
        self.check_allowed(target).map_err(|refusal| refusal.naming(Some(target), None))
    }

    /// The target of a request that lacks the header `missing`.
    pub(crate) fn target_without(&self, missing: &str) -> Result<&str, Refusal> {
        let target = self.default_target.as_deref().ok_or_else(|| {
            Refusal::invalid(format_args!(
                "{missing} is missing and this intake has no default; add it, naming the topic \
                 that the message is for"
            ))
        })?;
        checked_topic(target).map_err(|why| Refusal::bad_value("the intake's default target", why))
    }

    pub(crate) fn check_allowed(&self, target: &str) -> Result<(), Refusal> {
        let problem = if target.starts_with("__") {
            "starts with __, which marks Kafka's internal topics; choose another topic"
        } else if self.intakes.iter().any(|intake| belongs_to(target, intake)) {
            "is one of kdelay's own topics; choose another topic"
        } else if self.allowed_targets.is_empty()
            || self.allowed_targets.iter().any(|pattern| matches_pattern(target, pattern))
        {
            return Ok(());
        } else {
            "is not among this intake's allowed targets; choose one that is, or have it added"
        };
        let target = Quoted(target.as_bytes());
        Err(Refusal::new(Reason::TargetForbidden, format_args!("target {target} {problem}")))
    }

    /// `what` names the header, or whatever else gave the delay.
    pub(crate) fn check_delay(&self, what: &str, delay: Duration) -> Result<(), Refusal> {
        if delay <= self.max_delay {
            return Ok(());
        }
        Err(Refusal::invalid(format_args!(
            "{what} makes a delay of {}, past this intake's limit of {}; shorten it, or have the \
             limit raised",
            format_duration(delay),
            format_duration(self.max_delay),
        )))
    }
}

/// Refuses a name that no Kafka topic can have.
pub fn checked_topic(name: &str) -> Result<&str, ParseError> {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-');
    if name.len() <= MAX_TOPIC_BYTES && !matches!(name, "" | "." | "..") && name.bytes().all(legal)
    {
        return Ok(name);
    }
    let problem = format_args!(
        "is not a topic name; use 1 to {MAX_TOPIC_BYTES} ASCII letters, digits, dots, underscores \
         or hyphens"
    );
    Err(ParseError::new(name, problem))
}

fn belongs_to(topic: &str, intake: &str) -> bool {
    topic
        .strip_prefix(intake)
        .is_some_and(|rest| rest.is_empty() || COMPANION_SUFFIXES.contains(&rest))
}

/// Matches in place: a compiled pattern would have to be built, and allocated, for each request.
fn matches_pattern(topic: &str, pattern: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return topic == pattern };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = topic.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
    inner
        .and_then(|inner| {
            middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))
        })
        .is_some()
}
