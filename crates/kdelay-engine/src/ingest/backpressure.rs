//! Decides when a shard's intake pauses, at the cap or on a full disk, and when it resumes.
//!
//! Resuming reads the intake and `T.ids` again from where the pause began, so named messages that
//! fall due after that wait until the whole backlog has been peeked at once more.
//!
//! Invariant: resuming does not starve those messages, and they do not keep intake paused unless
//! the reading that they wait for is moving.

use crate::clock::{Now, Steady};

/// Reading that stands still for this long is held up by something else, such as a producer's open
/// transaction.
const STUCK_AFTER_MS: u64 = 1_000;

/// The state of the data directory's disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DiskState {
    #[default]
    Fine,
    /// Too little is free: intake pauses.
    Low,
    /// Writes fail: maintenance stops as well, since it writes before it frees.
    Failing,
}

/// What the engine tells a shard about how much it may take in.
#[derive(Clone, Copy, Default)]
pub(crate) struct IntakeLimits {
    pub disk: DiskState,
    /// Its share of the cap on pending messages.
    pub max_pending: u64,
}

impl IntakeLimits {
    pub(super) fn are_reached(self, pending: u64) -> bool {
        pending >= self.max_pending || self.disk != DiskState::Fine
    }

    /// Why intake is paused, given that it is.
    pub(crate) fn cause(self) -> &'static str {
        match self.disk {
            DiskState::Fine => "the cap on pending messages is reached",
            DiskState::Low => "the data directory's disk is nearly full",
            DiskState::Failing => "the data directory cannot be written",
        }
    }
}

#[derive(Default)]
pub(super) struct Backpressure {
    /// The offset that held messages wait on, and since when it has stood there.
    awaited: Option<(u64, Steady)>,
    /// Remembered, so that it is not waited for again at every pause.
    stuck_at: Option<u64>,
}

impl Backpressure {
    /// `awaited` is how far the reading has come that held messages wait for, if any do.
    pub(super) fn may_resume(
        &mut self,
        limits: IntakeLimits,
        pending: u64,
        awaited: Option<u64>,
        now: Now,
    ) -> bool {
        // Not just below the cap: every resumption has to peek at the whole backlog again.
        let has_room = !limits.are_reached(pending + limits.max_pending / 10);
        let resumes = has_room && !awaited.is_some_and(|offset| self.is_moving(offset, now));
        self.awaited.take_if(|_| resumes);
        resumes
    }

    fn is_moving(&mut self, offset: u64, now: Now) -> bool {
        self.awaited.take_if(|(latest, _)| *latest != offset);
        let (_, since) = *self.awaited.get_or_insert((offset, now.steady));
        if now.steady.since(since) >= STUCK_AFTER_MS {
            self.stuck_at = Some(offset);
        }
        self.stuck_at != Some(offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::at;

    const LIMITS: IntakeLimits = IntakeLimits { disk: DiskState::Fine, max_pending: 100 };

    #[test]
    fn intake_resumes_only_well_below_the_cap_and_on_a_sound_disk() {
        let resumes =
            |limits, pending| Backpressure::default().may_resume(limits, pending, None, at(0));
        assert_eq!([89, 90].map(|pending| resumes(LIMITS, pending)), [true, false]);
        assert!(!resumes(IntakeLimits { disk: DiskState::Low, ..LIMITS }, 0));
    }

    #[test]
    fn held_messages_keep_intake_paused_only_while_their_reading_moves() {
        let mut backpressure = Backpressure::default();
        let steps = [(0, 1), (900, 2), (1_899, 2), (1_900, 2), (1_901, 2), (1_902, 3)];
        let resumes =
            steps.map(|(ms, offset)| backpressure.may_resume(LIMITS, 0, Some(offset), at(ms)));
        assert_eq!(resumes, [false, false, false, true, true, false]);
    }
}
