//! Reads the header that kdelay's own tools put last in a request. Only the last is looked at, so
//! that other requests pay nothing.
//!
//! Invariant: any producer could have written it, so an import is checked like any other request.

use std::time::Duration;

use kdelay_protocol::{
    Dialect, MAX_ID_BYTES, Reason, Record, Refusal, Resent, Rules, Schedule, UnixMillis,
    checked_topic, header,
};
use kdelay_slotlog::{Imported, Meta, Role, Version};

const MAX_TOKEN_NAME_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Trailer<'a> {
    None,
    By(&'a str),
    Resend(Resent<'a>),
    Import(&'a [u8]),
}

impl<'a> Trailer<'a> {
    /// Also returns the request that is to be stored. A resend keeps its header, which gives the id
    /// if it is dead-lettered again.
    pub(super) fn split(record: Record<'a>) -> (Record<'a>, Self) {
        let Some((&(name, Some(value)), headers)) = record.headers.split_last() else {
            return (record, Self::None);
        };
        if name == header::IMPORT.as_bytes() {
            (Record { headers, ..record }, Self::Import(value))
        } else if name == header::DELAYED_BY.as_bytes() {
            let name = str::from_utf8(value).ok().filter(|it| it.len() <= MAX_TOKEN_NAME_BYTES);
            (Record { headers, ..record }, name.map_or(Self::None, Self::By))
        } else if name == header::DELAYED_RESEND.as_bytes() {
            (record, Resent::parse(value).map_or(Self::None, Self::Resend))
        } else {
            (record, Self::None)
        }
    }

    /// The source that an imported or resent message first had.
    pub(super) fn origin(self) -> Option<String> {
        match self {
            Self::Resend(resent) => Some(resent.source.to_owned()),
            Self::Import(value) => {
                Imported::decode(value)
                    .ok()
                    .filter(|it| check_import(it).is_ok())?
                    .meta
                    .options?
                    .origin
            }
            Self::None | Self::By(_) => None,
        }
    }
}

/// What an import says beyond a schedule.
pub(super) struct Origin {
    pub role: Role,
    pub dialect: Dialect,
    source: String,
    is_paused: bool,
    /// A series' occurrence, and when that was planned.
    place: Option<(u64, UnixMillis)>,
}

impl Origin {
    pub(super) fn apply(self, meta: &mut Meta<'_>, version: Version) {
        if let Some((recurrence, place)) = meta.recurrence.as_mut().zip(self.place) {
            (recurrence.occurrence, recurrence.planned) = place;
        }
        let options = meta.options_mut();
        (options.origin, options.pause) =
            (Some(self.source), self.is_paused.then_some((true, version)));
    }
}

/// What is wrong with an imported message, whatever the intake's rules.
pub fn check_import(Imported { target, role, meta }: &Imported<'_>) -> Result<(), String> {
    checked_topic(target).map_err(|error| format!("its target {error}"))?;
    let source = meta.origin().filter(|it| checked_topic(it.topic).is_ok());
    source.ok_or("its source is not TOPIC/PARTITION/OFFSET@TIMESTAMP")?;
    let recurrence = meta.recurrence.as_deref();
    recurrence
        .map_or(Ok(()), |it| it.series.check())
        .map_err(|error| format!("its series {error}"))?;
    let needs_id = *role != Role::Pending || recurrence.is_some() || meta.is_paused();
    let is_countable = |number: u64| (1..u64::MAX / 4).contains(&number);
    let problem = if meta.id.map_or(needs_id, |id| !(1..=MAX_ID_BYTES).contains(&id.len())) {
        "its id is missing, empty or too long"
    } else if meta.due.max(recurrence.map_or(meta.due, |it| it.planned)) > UnixMillis::MAX_DUE {
        "it is due after the year 9999"
    } else if recurrence.is_some_and(|it| !is_countable(it.occurrence)) {
        "its occurrence does not count from 1"
    } else if *role == Role::Resent && (recurrence.is_some() || meta.is_paused()) {
        "a resent message is neither paused nor a series"
    } else if meta.partition.is_some_and(|it| it < 0) {
        "its partition is negative"
    } else {
        return Ok(());
    };
    Err(problem.into())
}

pub(super) fn read_import<'a>(
    rules: &Rules,
    record: Record<'a>,
    value: &'a [u8],
) -> Result<(Schedule<'a>, Origin), Refusal> {
    let invalid = |why: String| {
        let detail =
            format!("delay-import cannot be used, since {why}; only kdelay import sets it");
        Refusal::new(Reason::InvalidRequest, detail)
    };
    let imported = Imported::decode(value).map_err(|cause| invalid(cause.to_string()))?;
    check_import(&imported).map_err(invalid)?;
    let Imported { target, role, mut meta } = imported;
    // A remembered id delivers nothing, and as a dead letter it would pass for a message.
    if !matches!(role, Role::Remembered(_)) {
        rules.check_target(target).map_err(|mut refusal| {
            (refusal.id, refusal.due) = (meta.id.map(Into::into), Some(meta.due));
            refusal.target = Some(target.to_owned());
            refusal
        })?;
    }
    let (is_paused, options) = (meta.is_paused(), meta.options.take().unwrap_or_default());
    let place = meta.recurrence.as_ref().map(|it| (it.occurrence, it.planned));
    let (source, dialect) = (options.origin.unwrap_or_default(), meta.dialect);
    let schedule = Schedule {
        target,
        id: meta.id,
        due: meta.due,
        partition: meta.partition,
        max_late: meta.max_late_ms.map(Duration::from_millis),
        attempt: meta.attempt,
        series: meta.recurrence.map(|it| it.series),
        is_tagged: dialect == Dialect::Kdelay && record.tags().next().is_some(),
        remember: options.remember_ms.map(Duration::from_millis),
        ..Schedule::default()
    };
    Ok((schedule, Origin { role, dialect, source, is_paused, place }))
}
