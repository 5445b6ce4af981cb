//! Reads a record of the intake as a request, and encodes the payload that will be stored for it.
//!
//! Invariant: every record yields an action; one that cannot be obeyed yields a dead letter.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use kdelay_protocol::{
    Cadence, IfPending, Reason, Record, Refusal, Request, Schedule, Series, Source, UnixMillis,
    format_duration, header,
};
use kdelay_slotlog::{
    Ask, Flags, IdOp, IntakeOffset, Meta, NameHash, Options, Payload, Recurrence, Role, Serial,
    Version,
};

use super::trailer::{self, Trailer};
use crate::conditional::summary;
use crate::config::{Config, millis};
use crate::context::Context;
use crate::message::{name_hash, request_bytes};

const BLOCK_BYTES: usize = 64 << 10;

pub(super) enum Action {
    /// Takes a message in.
    Insert { target: Arc<str>, due: UnixMillis, flags: Flags, has_options: bool, has_origin: bool },
    /// Takes in what an export had beside a name's message.
    Restore { target: Arc<str>, role: Role },
    /// A cancel, a reschedule, a pause or a resume.
    Amend { target: Option<Arc<str>> },
    /// Makes a dead letter.
    Refuse(Box<Refusal>),
    /// A named request beyond the paused position.
    Peek,
}

pub(super) struct ParsedRequest {
    pub offset: IntakeOffset,
    pub timestamp: UnixMillis,
    pub named: Option<(NameHash, IdOp)>,
    pub action: Action,
    /// The token with which the API was asked to send it.
    pub by: Option<Arc<str>>,
    /// For an amendment or a peek, it holds no more than the id.
    pub payload: Bytes,
}

impl ParsedRequest {
    pub(super) fn bytes(&self) -> usize {
        self.payload.len() + size_of::<Self>()
    }

    pub(super) fn name(&self) -> Option<NameHash> {
        self.named.as_ref().map(|(hash, _)| *hash)
    }

    pub(super) fn inserts(&self) -> bool {
        matches!(self.action, Action::Insert { .. } | Action::Restore { .. })
    }
}

/// Holds only memory that is used again from one request to the next.
#[derive(Default)]
pub(super) struct Parser {
    scratch: Vec<u8>,
    block: BytesMut,
    last_target: Arc<str>,
}

impl Parser {
    /// The request, unless it is only peeked at and can wait; and the due time that it sets.
    pub(super) fn parse(
        &mut self,
        (source, serial): (Source<'_>, Serial),
        record: Record<'_>,
        peeking: bool,
        cx: &Context,
    ) -> (Option<ParsedRequest>, Option<UnixMillis>) {
        let (config, offset, timestamp) =
            (&cx.config, IntakeOffset(source.offset), source.timestamp);
        let mut meta = Meta { offset, timestamp, dialect: config.rules.dialect, ..Meta::default() };
        let version = Version { appended: timestamp, partition: source.partition, serial };
        let mut kept = Record::default();
        let (record, trailer) = Trailer::split(record);
        let (mut role, mut origin) = (Role::Pending, None);
        let request = check_size(config, source, record).and_then(|()| {
            kept = record;
            match trailer {
                Trailer::Import(value) => {
                    let (schedule, imported) = trailer::read_import(&config.rules, record, value)?;
                    (role, meta.dialect, origin) =
                        (imported.role, imported.dialect, Some(imported));
                    Ok(Request::Schedule(schedule))
                }
                // It is overdue on purpose.
                Trailer::Resend(_) => config.rules.read(record, source),
                _ if config.overdue_limit.is_none() => config.rules.read(record, source),
                _ => check_overdue(config.rules.read(record, source)?, cx),
            }
        });
        let (named, due, action) = match request {
            Ok(Request::Schedule(schedule)) if let Trailer::Resend(resent) = trailer => {
                let Schedule { target, due, partition, is_tagged, .. } = schedule;
                (meta.id, meta.due, meta.partition) = (resent.id, due, partition);
                meta.options_mut().origin = Some(resent.source.to_owned());
                let flags = Flags::default().with(Flags::TAGGED, is_tagged);
                let target = self.share(target);
                (
                    None,
                    Some(due),
                    Action::Insert { target, due, flags, has_options: true, has_origin: true },
                )
            }
            Ok(Request::Schedule(schedule))
                if matches!(role, Role::Superseded(_) | Role::Remembered(_)) =>
            {
                let (target, due) = (schedule.target, schedule.due);
                set_schedule(&mut meta, schedule);
                if let Some(origin) = origin {
                    origin.apply(&mut meta, version);
                }
                let named = meta.id.map(|id| (name_hash(config, Some(target), id), IdOp::Check));
                (named, Some(due), Action::Restore { target: self.share(target), role })
            }
            Ok(Request::Schedule(schedule)) => {
                let Schedule { target, mut due, if_pending, max_wait, .. } = schedule;
                let is_conditional = if_pending != IfPending::Replace || max_wait.is_some();
                let (is_series, is_tagged) = (schedule.series.is_some(), schedule.is_tagged);
                let flags =
                    Flags::default().with(Flags::SERIES, is_series).with(Flags::TAGGED, is_tagged);
                let mut op = if is_series { IdOp::ScheduleSeries } else { IdOp::Schedule };
                let is_new =
                    |it: &Series| it.end.is_some() || matches!(it.cadence, Cadence::Months { .. });
                let has_options = is_conditional
                    || is_tagged
                    || origin.is_some()
                    || schedule.remember.is_some()
                    || schedule.series.as_ref().is_some_and(is_new);
                set_schedule(&mut meta, schedule);
                if let Some(origin) = origin {
                    origin.apply(&mut meta, version);
                }
                let flags = flags.with(Flags::PAUSED, meta.is_paused());
                if is_conditional {
                    let alone = summary::alone(version, &meta, record);
                    let run = summary::of_request(alone, if_pending, max_wait.map(millis));
                    let ask = Ask { run, attempt: 0, is_superseded: false, is_new: true };
                    (op, due) = (IdOp::Ask(ask.into()), summary::due(&run));
                }
                // What a conditional request does is known only once it is taken in.
                let id = meta.id.filter(|_| role == Role::Pending && !(peeking && is_conditional));
                let named = id.map(|id| (name_hash(config, Some(target), id), op));
                let (target, has_origin) = (self.share(target), meta.origin().is_some());
                (named, Some(due), Action::Insert { target, due, flags, has_options, has_origin })
            }
            Ok(Request::CancelTag { target, tag }) => {
                let hash = name_hash(config, target.or(Some(header::EVERY_TARGET)), tag);
                (Some((hash, IdOp::CancelTag)), None, Action::Amend { target: None })
            }
            Ok(Request::Pause { target, id, paused }) => {
                meta.id = Some(id);
                let named = (name_hash(config, Some(target), id), IdOp::Pause(paused, None));
                (Some(named), None, Action::Amend { target: Some(self.share(target)) })
            }
            Ok(Request::Cancel { target, id, due }) => {
                meta.id = Some(id);
                let named =
                    (name_hash(config, target, id), due.map_or(IdOp::Cancel, IdOp::CancelDue));
                (Some(named), None, Action::Amend { target: target.map(|it| self.share(it)) })
            }
            Ok(Request::Reschedule { target, id, due }) => {
                meta.id = Some(id);
                let named = (name_hash(config, Some(target), id), IdOp::Reschedule(due));
                (Some(named), Some(due), Action::Amend { target: Some(self.share(target)) })
            }
            Err(refusal) => {
                if let Some(origin) = trailer.origin() {
                    meta.options_mut().origin = Some(origin);
                }
                (None, None, Action::Refuse(Box::new(refusal)))
            }
        };
        if peeking && named.is_none() {
            return (None, due);
        }
        let action = if peeking { Action::Peek } else { action };
        if matches!(action, Action::Amend { .. } | Action::Peek) {
            kept = Record::default();
        }
        let payload = self.encode(&meta, kept);
        let by = if let Trailer::By(name) = trailer { Some(name.into()) } else { None };
        (Some(ParsedRequest { offset, timestamp, named, action, by, payload }), due)
    }

    fn share(&mut self, target: &str) -> Arc<str> {
        if *self.last_target != *target {
            self.last_target = target.into();
        }
        Arc::clone(&self.last_target)
    }

    /// Many payloads share one allocation; they are all let go at about the same time.
    fn encode(&mut self, meta: &Meta<'_>, record: Record<'_>) -> Bytes {
        self.scratch.clear();
        Payload::encode(meta, record, &mut self.scratch);
        if self.scratch.len() > BLOCK_BYTES {
            return std::mem::take(&mut self.scratch).into();
        }
        if self.block.capacity() < self.scratch.len() {
            self.block = BytesMut::with_capacity(BLOCK_BYTES);
        }
        self.block.extend_from_slice(&self.scratch);
        self.block.split().freeze()
    }
}

#[inline]
fn set_schedule<'a>(meta: &mut Meta<'a>, schedule: Schedule<'a>) {
    let Schedule { id, due, partition, max_late, attempt, series, remember, .. } = schedule;
    (meta.id, meta.due, meta.partition, meta.attempt) = (id, due, partition, attempt);
    meta.max_late_ms = max_late.map(millis);
    meta.recurrence =
        series.map(|series| Box::new(Recurrence { series, occurrence: 1, planned: due }));
    let remember_ms = remember.map(millis).filter(|&span| span > 0);
    meta.options = remember_ms.map(|_| Box::new(Options { remember_ms, ..Options::default() }));
}

/// Only compression lets a request that is too large for a dead letter into the intake.
fn check_size(config: &Config, source: Source<'_>, record: Record<'_>) -> Result<(), Refusal> {
    let (bytes, limit) = (request_bytes(record), config.max_request_bytes);
    if bytes <= limit {
        return Ok(());
    }
    let detail = format!(
        "the request is {bytes} bytes uncompressed, over the limit of {limit}, so it was left at \
         {source} and not copied here; send a smaller one, or raise max.message.bytes of {}.dead",
        config.intake
    );
    Err(Refusal::new(Reason::InvalidRequest, detail))
}

fn check_overdue<'a>(request: Request<'a>, cx: &Context) -> Result<Request<'a>, Refusal> {
    let (target, id, due) = match &request {
        Request::Schedule(schedule) => (schedule.target, schedule.id, schedule.due),
        Request::Reschedule { target, id, due } => (*target, Some(*id), *due),
        Request::Cancel { .. } | Request::CancelTag { .. } | Request::Pause { .. } => {
            return Ok(request);
        }
    };
    let overdue = Duration::from_millis(cx.now.past(due));
    let Some(limit) = cx.config.overdue_limit.filter(|&limit| overdue > limit) else {
        return Ok(request);
    };
    let [overdue, limit] = [overdue, limit].map(format_duration);
    let detail = format!("it was {overdue} overdue when read, and --overdue-limit allows {limit}");
    let mut refusal = Refusal::new(Reason::TooLate, detail);
    (refusal.target, refusal.id) = (Some(target.into()), id.map(Into::into));
    refusal.due = Some(due);
    Err(refusal)
}
