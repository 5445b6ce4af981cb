//! Rewrites a request for an intake that speaks the etf1 dialect.

use kdelay_protocol::{Dialect, Request, Rules, header};

use super::{Draft, unsent};

impl Draft {
    pub(super) fn into_etf1(self, rules: &Rules) -> Result<Self, String> {
        let mut rules = Rules { dialect: Dialect::Kdelay, ..rules.clone() };
        self.lend(|record| {
            if record.last_header(header::OP) == Some(b"cancel") {
                // Its ids are per intake, so a cancel needs no target.
                rules.default_target = Some("any".to_owned());
                rules.allowed_targets.clear();
            }
            let schedule = match rules.read(record, unsent()).map_err(|refusal| refusal.detail)? {
                Request::Cancel { id, .. } => {
                    return Ok(Self { key: Some(id.to_vec()), ..Self::default() });
                }
                Request::Reschedule { .. } => {
                    return Err("an etf1 intake has no reschedule; send the message again".into());
                }
                Request::Schedule(schedule) => schedule,
            };
            let is_plain = schedule.series.is_none()
                && schedule.partition.is_none()
                && schedule.max_late.is_none()
                && schedule.attempt.is_none();
            let (true, Some(id), Some(value)) = (is_plain, schedule.id, record.value) else {
                return Err("an etf1 intake needs an id and a value, and has no series, ladders, \
                            lateness limits or choice of partition"
                    .into());
            };
            let epoch = schedule.due.0.div_ceil(1000).to_string();
            let controls = [
                (header::SCHEDULER_EPOCH, Some(epoch.as_bytes())),
                (header::SCHEDULER_TARGET_TOPIC, Some(schedule.target.as_bytes())),
                (header::SCHEDULER_TARGET_KEY, record.key),
            ];
            let controls = controls.into_iter().filter_map(|(name, value)| {
                Some((name.as_bytes().to_vec(), Some(value?.to_vec())))
            });
            let own = self.headers.iter().filter(|(name, _)| !name.starts_with(b"delay-"));
            let headers = controls.chain(own.cloned()).collect();
            Ok(Self { key: Some(id.to_vec()), value: Some(value.to_vec()), headers })
        })
    }
}
