//! Hands the records of `T.ids` to the shards, each of which is at an offset of its own.
//!
//! There are two readers. One stays at the front. The other serves the shards that are behind, in
//! the order of their offsets and then from the lowest again.
//!
//! Invariant: a shard that is behind holds up no other, and none passes a notice that it might
//! have to obey.

use std::ops::Range;
use std::sync::Arc;

use kdelay_slotlog::{DecodeError, IdsOffset, Notice};

use super::shard_set::ShardSet;
use crate::command::Command;
use crate::context::Context;

/// The next offset that each reader of `T.ids` hands over; `None` for one that is stopped.
pub type IdsPositions = [Option<IdsOffset>; 2];

#[derive(Default)]
pub(super) struct IdsReaders {
    /// Of a record that cannot be read. There may be very many.
    has_warned: bool,
}

impl IdsReaders {
    pub(super) fn accept(
        &mut self,
        covered: &Range<IdsOffset>,
        value: Option<&[u8]>,
        shards: &mut ShardSet,
        cx: &mut Context,
    ) {
        let (intake, offset) = (&cx.config.intake, covered.end.0.saturating_sub(1));
        let waiting = shards.iter_mut_if(|it| it.ids_wanted().any(|at| covered.contains(&at)));
        let notice = match value.map(Notice::decode).transpose() {
            Ok(notice) => notice.map(Arc::new),
            Err(cause @ DecodeError::Newer) => {
                let cause = format!(
                    "offset {offset} of {intake}.ids may cancel messages, but {cause}; run that \
                     version or later"
                );
                return waiting.for_each(|shard| shard.halt(cause.clone()));
            }
            Err(cause) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    let warning = format!("passing over offset {offset} of {intake}.ids: {cause}");
                    cx.commands.push(Command::Warn(warning));
                }
                None
            }
        };
        if let Some(Notice::Usage(usage)) = notice.as_deref() {
            cx.throttle.hear(intake, IdsOffset(offset), usage, cx.now.wall);
        }
        for shard in waiting {
            shard.pauses.accept(covered, notice.as_deref(), cx.now);
            shard.announcements.accept(covered, notice.as_ref(), &mut shard.barrier.polls, cx.now);
        }
    }
}

pub(super) fn place_readers(
    wanted: impl Iterator<Item = IdsOffset> + Clone,
    positions: IdsPositions,
) -> IdsPositions {
    // Moving a reader costs a fetch, so whichever is further on stays at the front.
    let first = usize::from(positions[1] > positions[0]);
    let front = positions[first].filter(|&at| wanted.clone().any(|it| it == at));
    let front = front.or_else(|| wanted.clone().max());
    let behind = wanted.filter(|&it| Some(it) < front);
    let onward = behind.clone().filter(|&it| Some(it) >= positions[1 - first]).min();
    let mut placed = [onward.or_else(|| behind.min()); 2];
    placed[first] = front;
    placed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(wanted: &[u64], positions: [Option<u64>; 2], expected: [Option<u64>; 2]) {
        let (wanted, offsets) =
            (wanted.iter().copied().map(IdsOffset), |it: Option<_>| it.map(IdsOffset));
        assert_eq!(place_readers(wanted, positions.map(offsets)), expected.map(offsets));
    }

    #[test]
    fn one_reader_stays_at_the_front_and_the_other_takes_those_behind_in_turn() {
        check(&[], [Some(9), Some(3)], [None, None]);
        check(&[9, 9], [Some(9), Some(3)], [Some(9), None]);
        check(&[2, 5, 9], [None, None], [Some(9), Some(2)]);
        check(&[2, 5, 9], [Some(9), Some(3)], [Some(9), Some(5)]);
        check(&[2, 5, 9], [Some(6), Some(9)], [Some(2), Some(9)]);
        check(&[9, 12], [Some(9), None], [Some(9), None]);
    }
}
