//! A replayed shard, and its checks against the intake and the ids topic.

use kdelay_slotlog::{LogOffset, ShardImage};

use super::bounds::{Halt, PartitionBounds};
use crate::store::Store;

/// A shard that is ready for [`Engine::adopt`](crate::Engine::adopt).
pub struct Restored {
    pub(crate) store: Store,
    pub(crate) bounds: PartitionBounds,
    /// The log below this offset is missing or unsound, so its messages must be copied forward.
    pub(crate) rewrite_below: LogOffset,
    /// The log was whole, and had at least one frame.
    pub(super) log_is_sound: bool,
    /// For the operator.
    pub warnings: Vec<String>,
    /// Offsets that the intake's retention removed before they were read.
    pub requests_lost: u64,
}

impl Restored {
    pub(super) fn begin_log(&mut self, log_id: u64) {
        let (header, bounds) = (&mut self.store.header, &self.bounds);
        let torn_first_frame = bounds.last_committed.is_some_and(|it| it.sequence == 1);
        let group_offset = bounds.group_offset.filter(|_| !torn_first_frame);
        header.log_id = log_id;
        header.trim_offset = bounds.log_start;
        header.intake_id = bounds.intake_id;
        header.intake_position = group_offset
            .filter(|&offset| offset <= bounds.intake_end)
            .map_or(bounds.intake_start, |offset| offset.max(bounds.intake_start));
        header.ids_cursor = bounds.ids_start;
        self.store.pauses.changed_until = bounds.ids_start;
    }

    pub(super) fn check_intake(&mut self) -> Result<(), Halt> {
        let (header, bounds) = (&mut self.store.header, &self.bounds);
        let position = header.intake_position;
        let ids = [header.intake_id, bounds.intake_id];
        let recreated = ids[0] != ids[1] && !ids.contains(&0);
        if recreated || position > bounds.intake_end {
            if !bounds.accept_data_loss {
                return Err(Halt::IntakeLost);
            }
            self.warnings.push(format!("loss accepted: {}", Halt::IntakeLost));
            // Offsets will repeat, and serials must not.
            header.serial_base += position.0;
            header.intake_position =
                if recreated { bounds.intake_start } else { bounds.intake_end };
        } else if position < bounds.intake_start {
            self.requests_lost = bounds.intake_start.0 - position.0;
            header.intake_position = bounds.intake_start;
        } else if header.sequence > 0 && bounds.group_offset != Some(position) {
            let found = bounds.group_offset.map_or("gone".into(), |it| format!("at {it}"));
            self.warnings.push(format!(
                "the group's offset is {found}: it was reset or has expired; \
                 going on from offset {position}, which the state log records"
            ));
        }
        header.intake_id = bounds.intake_id;
        Ok(())
    }

    pub(super) fn check_ids(&mut self) {
        let (store, bounds) = (&mut self.store, &self.bounds);
        if !(bounds.ids_start..=bounds.ids_end).contains(&store.header.ids_cursor) {
            self.warnings.push(
                "the ids topic was recreated or truncated: cancels, moves and pauses that were \
                 on their way from other partitions may be lost; send them again"
                    .into(),
            );
            store.header.ids_cursor = bounds.ids_start;
            store.pauses.changed_until = bounds.ids_start;
            store.pauses.replay_from = bounds.ids_start;
        }
    }

    pub fn pending(&self) -> u64 {
        self.store.messages()
    }

    /// Whether a cache that it was rebuilt beside can hold no message that it lacks. `old` is that
    /// cache's checkpoint, if it can be read.
    pub fn supersedes(&self, old: Option<&ShardImage>) -> bool {
        let header = self.store.header;
        let covers = |old: &ShardImage| {
            old.cluster == self.bounds.cluster
                && old.header.log_id == header.log_id
                && old.header.sequence <= header.sequence
        };
        old.is_some_and(|old| !old.has_messages()) || (self.log_is_sound && old.is_none_or(covers))
    }
}
