//! Reads a request in kdelay's own dialect, or hands it to `etf1`.
//!
//! Invariant: every control header is used or refused. Only a cancel, a pause or a resume overlooks
//! any, so that it may carry a copy of its schedule's headers.

use crate::controls::{Control, Controls};
use crate::keyword::keyword_enum;
use crate::request::checked_id;
use crate::rules::checked_topic;
use crate::timing::{FirstDue, Timing};
use crate::{Dialect, IfPending, ParseError, Record, Refusal, Request, Rules, Schedule, Source};
use crate::{MAX_TAG_BYTES, MAX_TAGS, etf1, header, parse_duration};

keyword_enum! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) enum Op {
        Schedule = "schedule",
        Cancel = "cancel",
        Reschedule = "reschedule",
        Pause = "pause",
        Resume = "resume",
    }
}

impl Op {
    pub(crate) fn of(controls: &Controls<'_>) -> Result<Self, Refusal> {
        Ok(controls.parse(Control::Op, str::parse)?.unwrap_or(Self::Schedule))
    }
}

impl Rules {
    /// Reads one record of the intake. A cancel, or a one-shot in a usual form, allocates nothing.
    pub fn read<'a>(
        &'a self,
        record: Record<'a>,
        source: Source<'_>,
    ) -> Result<Request<'a>, Refusal> {
        if self.dialect == Dialect::Etf1 {
            let request = etf1::request(self, record, source);
            return request.map_err(|refusal| etf1::describe(self, record, refusal));
        }
        let controls = Controls::of(record.headers);
        request(self, record, &controls, source).map_err(|refusal| {
            refusal.naming(target(self, &controls).ok(), id(&controls).ok().flatten())
        })
    }
}

fn request<'a>(
    rules: &'a Rules,
    record: Record<'a>,
    controls: &Controls<'a>,
    source: Source<'_>,
) -> Result<Request<'a>, Refusal> {
    controls.check_all_known()?;
    let op = Op::of(controls)?;
    if op == Op::Cancel && !controls.has(Control::Id) && controls.has(Control::Tag) {
        return cancel_tag(rules, record, controls);
    }
    let target = target(rules, controls)?;
    let id = id(controls)?;
    let needed_id = || {
        id.ok_or_else(|| {
            let or = if op == Op::Cancel { ", or one delay-tag" } else { "" };
            let op = op.as_str();
            Refusal::invalid(format_args!("a {op} has no delay-id; add the id of the message{or}"))
        })
    };
    let timing = Timing { rules, controls, source, target, id };

    match op {
        Op::Cancel => {
            let id = needed_id()?;
            rules.check_allowed(target)?;
            Ok(Request::Cancel { target: Some(target), id, due: None })
        }
        Op::Pause | Op::Resume => {
            let id = needed_id()?;
            rules.check_allowed(target)?;
            Ok(Request::Pause { target, id, paused: op == Op::Pause })
        }
        Op::Reschedule => {
            use Control::*;
            let id = needed_id()?;
            let why = "cannot be changed by a reschedule, which only moves the due time; remove \
                       it, or send a new schedule with the same id";
            controls.forbid(&[Partition, MaxLate, Backoff, Cron, Every, Times, Misfire], why)?;
            controls.forbid(&[End, Tag, IfPending, MaxWait, Remember], why)?;
            let due = timing.first_due()?.due;
            rules.check_allowed(target).map_err(|refusal| refusal.due_at(due))?;
            Ok(Request::Reschedule { target, id, due })
        }
        Op::Schedule => {
            let FirstDue { due, attempt, series } = timing.first_due()?;
            let mut schedule = Schedule { target, id, due, attempt, series, ..Schedule::default() };
            read_options(&mut schedule, rules, record, controls).map_err(|it| it.due_at(due))?;
            Ok(Request::Schedule(schedule))
        }
    }
}

fn read_options<'a>(
    schedule: &mut Schedule<'a>,
    rules: &Rules,
    record: Record<'a>,
    controls: &Controls<'a>,
) -> Result<(), Refusal> {
    schedule.partition = controls.integer(Control::Partition, 0..=i32::MAX)?;
    schedule.max_late = controls.parse(Control::MaxLate, parse_duration)?;
    let may_have_tags = controls.has(Control::Tag) || controls.has(Control::Backoff);
    schedule.is_tagged = may_have_tags && count_tags(record)? > 0;
    if schedule.id.is_none() {
        let why = "applies only to a named message; remove it, or add delay-id";
        controls.forbid(&[Control::IfPending, Control::MaxWait, Control::Remember], why)?;
    }
    schedule.if_pending = controls.parse(Control::IfPending, str::parse)?.unwrap_or_default();
    if schedule.if_pending != IfPending::Replace || schedule.series.is_some() {
        let why = "limits how long replacements postpone a one-shot, so it does nothing in a \
                   series, or with delay-if-pending=keep or keep-due; remove it";
        controls.forbid(&[Control::MaxWait], why)?;
    }
    schedule.max_wait = controls.parse(Control::MaxWait, parse_duration)?;
    schedule.remember = controls.parse(Control::Remember, parse_duration)?;
    rules.check_delay(header::REMEMBER, schedule.remember.unwrap_or_default())?;
    // Last, so that a forbidden request is otherwise valid and can be sent again.
    rules.check_allowed(schedule.target)
}

fn count_tags(record: Record<'_>) -> Result<usize, Refusal> {
    if let Some(long) = record.tags().find(|tag| tag.len() > MAX_TAG_BYTES) {
        let problem = format_args!("is over {MAX_TAG_BYTES} bytes; shorten it");
        return Err(Refusal::bad_value(header::TAG, ParseError::new(long, problem)));
    }
    match record.tags().count() {
        count @ ..=MAX_TAGS => Ok(count),
        count => Err(Refusal::invalid(format_args!(
            "delay-tag is given {count} times, and a message may have {MAX_TAGS} tags; use fewer"
        ))),
    }
}

fn cancel_tag<'a>(
    rules: &'a Rules,
    record: Record<'a>,
    controls: &Controls<'a>,
) -> Result<Request<'a>, Refusal> {
    use Control::{Backoff, Cron, Every, For, Level, Until, XDelay};
    // One that has lost its id must not take a whole campaign with it.
    let why = "is in a cancel with no delay-id, which looks like a copy of one schedule; add its \
               id or, to cancel every message with the tag, remove the times";
    controls.forbid(&[For, Until, Cron, Every, Backoff, Level, XDelay], why)?;
    let (1, Some(tag)) = (count_tags(record)?, record.tags().next()) else {
        return Err(Refusal::invalid(
            "a cancel has several delay-tag headers, which could mean all of them or any; send \
             one cancel for each tag",
        ));
    };
    if controls.bytes(Control::Target) == Some(header::EVERY_TARGET.as_bytes()) {
        return Ok(Request::CancelTag { target: None, tag });
    }
    if !controls.has(Control::Target) && rules.default_target.is_none() {
        return Err(Refusal::invalid(
            "delay-target is missing and this intake has no default; add it, naming a topic, or * \
             to cancel the tag for every target",
        ));
    }
    let target = target(rules, controls)?;
    rules.check_allowed(target).map(|()| Request::CancelTag { target: Some(target), tag })
}

fn target<'a>(rules: &'a Rules, controls: &Controls<'a>) -> Result<&'a str, Refusal> {
    let target = controls.parse(Control::Target, checked_topic)?;
    target.map_or_else(|| rules.target_without(header::TARGET), Ok)
}

fn id<'a>(controls: &Controls<'a>) -> Result<Option<&'a [u8]>, Refusal> {
    let id = controls.bytes(Control::Id).map(checked_id).transpose();
    id.map_err(|error| Refusal::bad_value(header::ID, error))
}
