//! Keeps one message for a name when producers' clocks disagree, as they may on a `CreateTime` intake.
//!
//! Offsets order a partition's requests, and timestamps those of different partitions. If the two
//! contradict each other, schedules could replace one another in a circle. And a schedule that
//! arrives after a later one has been applied would stay beside it.

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Announcement, Flags, IdOp, NameHash, Version};

use super::IdOps;
use crate::message::version_of;

/// A clock that is further ahead would shield the message from cancels in other partitions.
const MOST_SKEW_MS: u64 = 1_000;

impl IdOps<'_, '_> {
    /// The timestamp by which the shard's own schedule is ordered: no earlier than those that it
    /// replaces, within [`MOST_SKEW_MS`].
    pub(crate) fn ordering_timestamp(&self, name: NameHash, sent: UnixMillis) -> UnixMillis {
        let held = self.frame.superseded(self.store, name).chain(self.frame.find(self.store, name));
        let latest = held.filter_map(|at| self.message(at).name).map(|it| it.scheduled_at).max();
        sent.max(latest.unwrap_or(sent).min(UnixMillis(sent.0.saturating_add(MOST_SKEW_MS))))
    }

    /// Announces the name's plain message again, if another shard's request is older. That may have
    /// been appended only after the first announcement.
    pub(super) fn repeat_later_schedule(&mut self, request: &Announcement) {
        let heard: Version = match &request.op {
            _ if self.out.config.log_append_time => return,
            IdOp::Schedule | IdOp::ScheduleSeries => request.version,
            IdOp::Ask(ask) => ask.run.first,
            _ => return,
        };
        let Some(at) = self.frame.find(self.store, request.hash) else { return };
        let (message, hash) = (self.message(at), request.hash);
        let version = version_of(self.frame.partition, &message);
        let is_plain =
            !message.flags.has(Flags::CONDITIONAL) && !message.flags.has(Flags::INTERNAL);
        if is_plain && version.is_after(heard) && self.frame.repeated.insert(hash) {
            let is_series = message.flags.has(Flags::SERIES);
            let op = if is_series { IdOp::ScheduleSeries } else { IdOp::Schedule };
            self.frame.announced.push(Announcement { hash, op, version });
        }
    }
}
