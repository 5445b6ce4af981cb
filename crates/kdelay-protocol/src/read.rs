//! Reads a request in kdelay's own dialect, or hands it to `etf1`.
//!
//! Invariant: every control header is used or refused. Only a cancel overlooks any, so that it
//! may carry a copy of its schedule's headers.

use crate::controls::{Control, Controls};
use crate::keyword::keyword_enum;
use crate::request::checked_id;
use crate::rules::checked_topic;
use crate::timing::{FirstDue, Timing};
use crate::{Dialect, Record, Refusal, Request, Rules, Schedule, Source};
use crate::{etf1, header, parse_duration};

keyword_enum! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub(crate) enum Op {
        Schedule = "schedule",
        Cancel = "cancel",
        Reschedule = "reschedule",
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
        request(self, &controls, source).map_err(|refusal| {
            refusal.naming(target(self, &controls).ok(), id(&controls).ok().flatten())
        })
    }
}

fn request<'a>(
    rules: &'a Rules,
    controls: &Controls<'a>,
    source: Source<'_>,
) -> Result<Request<'a>, Refusal> {
    controls.check_all_known()?;
    let op = Op::of(controls)?;
    let target = target(rules, controls)?;
    let id = id(controls)?;
    let needed_id = || {
        id.ok_or_else(|| {
            let op = op.as_str();
            Refusal::invalid(format_args!("a {op} has no delay-id; add the id of the message"))
        })
    };
    let timing = Timing { rules, controls, source, target, id };

    match op {
        Op::Cancel => {
            let id = needed_id()?;
            rules.check_allowed(target)?;
            Ok(Request::Cancel { target: Some(target), id, due: None })
        }
        Op::Reschedule => {
            use Control::{Backoff, Cron, Every, MaxLate, Misfire, Partition, Times};
            let id = needed_id()?;
            controls.forbid(
                &[Partition, MaxLate, Backoff, Cron, Every, Times, Misfire],
                "cannot be changed by a reschedule, which only moves the due time; remove it, or \
                 send a new schedule with the same id",
            )?;
            let due = timing.first_due()?.due;
            rules.check_allowed(target).map_err(|refusal| refusal.due_at(due))?;
            Ok(Request::Reschedule { target, id, due })
        }
        Op::Schedule => {
            let FirstDue { due, attempt, series } = timing.first_due()?;
            let with_due = |refusal: Refusal| refusal.due_at(due);
            let partition = controls.integer(Control::Partition, 0..=i32::MAX).map_err(with_due)?;
            let max_late = controls.parse(Control::MaxLate, parse_duration).map_err(with_due)?;
            // Last, so that a forbidden request is otherwise valid and can be sent again.
            rules.check_allowed(target).map_err(with_due)?;
            let schedule = Schedule { target, id, due, partition, max_late, attempt, series };
            Ok(Request::Schedule(schedule))
        }
    }
}

fn target<'a>(rules: &'a Rules, controls: &Controls<'a>) -> Result<&'a str, Refusal> {
    let target = controls.parse(Control::Target, checked_topic)?;
    target.map_or_else(|| rules.target_without(header::TARGET), Ok)
}

fn id<'a>(controls: &Controls<'a>) -> Result<Option<&'a [u8]>, Refusal> {
    let id = controls.bytes(Control::Id).map(checked_id).transpose();
    id.map_err(|error| Refusal::bad_value(header::ID, error))
}
