//! Counts what really happened, so that a fault or a code path cannot quietly stop being tested.

use std::fmt;

macro_rules! seen {
    ($($name:ident)+) => {
        /// A fault, a piece of housekeeping or an outcome.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Seen { $($name),+ }

        const ALL: &[Seen] = &[$(Seen::$name),+];
    };
}

seen! {
    Kill CleanStop PowerCut CrashBetweenFileOperations CrashInTransaction Freeze HeldTask
    Corruption DeletedDirectory FullDisk LowDisk SlowDisk FailedWrite
    ClockForward ClockBack ClockDistrusted
    BrokerFreeze SlowBroker NetworkCut SlowRequest LostResponse SlowFetch Throttled
    StuckReader StuckProducer ReadersReplaced UnreadyInOutage
    Rebalance Revocation SessionExpired StaticRejoin StaleGeneration PartitionAdded
    Commit Abort FencedTransaction TimedOutTransaction ExpiredId LocalAbort WedgedId
    UnstableOffsets UnknownButCommitted UnknownOutcome SecondEndTxn TornTransaction
    PurgedRecord UnansweredRecord TargetDenied TargetRejectedRecord Compressed
    OpenProducerTransaction AbortedProducerTransaction
    LogReplayed UnusableCache CacheRebuilt CacheSetAside UnusedCache FetchOutOfRange
    LogEmptied LogMended Halt RestoreRead StandbyRead StandbyDropped Eviction
    Split Compaction Merge Snapshot MultiPieceFrame PausedList LogTrimmed IdsTrimmed TrimRefused
    IntakePaused PeekedAhead Pause Resume SustainedRate QuietStretch EventsOff
    Delivered RateLimited Redirected ErasureRound Cancelled Replaced Rescheduled Unmatched AcrossPartitions Spread
    Occurrence SkippedOccurrence SupersededOccurrence ShortenedSeries CarriedOn Retry
    DeadInvalid DeadForbidden DeadMissing DeadRejected DeadTooLate DeadExhausted
    Dropped DroppedElsewhere Remembered StartedAgain TakenBack Inherited WinnerChecked IdPaused IdResumed PauseOutlasted
    CancelledByTag CancelledByFilter SeriesEnded
    HeldBack SentUnfenced Repeated ManyUnlogged
    MatchChecked ListChecked CountChecked FindChecked PunctualityChecked
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage([u64; ALL.len()]);

impl Default for Coverage {
    fn default() -> Self {
        Self([0; ALL.len()])
    }
}

impl Coverage {
    pub(crate) fn note(&mut self, seen: Seen) {
        self.add(seen, 1);
    }

    pub(crate) fn add(&mut self, seen: Seen, times: u64) {
        self.0[seen as usize] += times;
    }

    pub fn count(&self, seen: Seen) -> u64 {
        self.0[seen as usize]
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, times)| *sum += times);
    }

    /// What never happened.
    pub fn missing(&self) -> Vec<Seen> {
        ALL.iter().copied().filter(|&seen| self.count(seen) == 0).collect()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        ALL.iter().try_for_each(|&seen| writeln!(f, "{:>10} {seen:?}", self.count(seen)))
    }
}
