//! Keeps a current copy of each partition that another instance owns, so that taking one over means
//! reading only the tail of its log.
//!
//! Invariant: a standby writes nothing to Kafka, and nothing depends on it. Whatever goes wrong, it
//! drops its copy and tries again later.

mod copies;
mod warm_up;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use kdelay_slotlog::LogOffset;
use tokio::sync::mpsc::UnboundedSender;

use self::warm_up::WarmUp;
use crate::broker::{Broker, OffsetSpec, Reader, ReaderOptions};
use crate::context::IntakeContext;
use crate::host::Host;
use crate::replayer::{Replayer, RestoreError, Result};
use crate::status::StandbyStatus;
use crate::task::{Mailbox, Signal};

const REVIEW_EVERY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);
/// Checkpoints at once. Each has a task.
const MOST_SYNCING: usize = 8;
/// A client can stop for good without an error, and only a new one cures that.
const STALL_LIMIT: Duration = Duration::from_secs(30);

/// Dropped once the standby has stopped.
pub(crate) type Stop = UnboundedSender<()>;

/// `join` lets the workers join the group.
pub(crate) fn start<H: Host>(
    intake: &Arc<IntakeContext<H>>,
    join: impl FnOnce() + Send + 'static,
) -> Mailbox<Stop> {
    let (mailbox, stops) = Signal::default().channel();
    let signal = mailbox.signal().clone();
    let _span = tracing::info_span!("standby", intake = %intake.topics.intake).entered();
    intake.spawn("standby", async move |intake| {
        let (reader, followed, resting, syncing) = Default::default();
        Standby { intake, signal, reader, followed, resting, syncing }.run(stops, join).await;
    });
    mailbox
}

/// A partition that the reader is on.
struct Followed {
    position: LogOffset,
    /// As of the latest review.
    end: LogOffset,
    /// When it last moved, or had nothing to read.
    well_at: Instant,
    may_merge: bool,
}

struct Standby<H: Host> {
    intake: Arc<IntakeContext<H>>,
    signal: Signal,
    reader: Option<<H::Broker as Broker>::Reader>,
    followed: BTreeMap<i32, Followed>,
    /// The partitions that get no copy until some time.
    resting: BTreeMap<i32, Instant>,
    syncing: Vec<i32>,
}

impl<H: Host> Standby<H> {
    async fn run(mut self, stops: Receiver<Stop>, join: impl FnOnce()) {
        let intake = Arc::clone(&self.intake);
        let (mut warm_up, mut review_at) = (Some((WarmUp::new(intake.now()), join)), intake.now());
        while stops.is_empty() {
            if intake.now() >= review_at {
                // First, since the review may take long to open the copies.
                if warm_up.is_some() && warm_up::is_needed_now(&intake).await {
                    warm_up.take().into_iter().for_each(|(_, join)| join());
                }
                let reviewed = self.review().await;
                if let Err(error) = &reviewed {
                    tracing::debug!(%error, "cannot review the standby copies");
                }
                if let Some((warm_up, _)) = &mut warm_up {
                    warm_up.reviewed(reviewed.is_ok(), self.lag(), intake.now());
                }
                let progress = warm_up.as_ref().and_then(|(it, _)| it.progress());
                let status =
                    StandbyStatus { copies: self.followed.len(), lag: self.lag(), progress };
                intake.board.publish_standby(status, &intake.meters);
                review_at = intake.now() + REVIEW_EVERY;
            }
            let is_busy = !intake.disk_is_short() && self.follow_all().await;
            if let Some((_, join)) = warm_up.take_if(|(it, _)| it.is_over(self.lag(), intake.now()))
            {
                // Or a takeover would wait while all that was just read is synced.
                self.save_all().await;
                match self.lag() {
                    _ if !self.resting.is_empty() => tracing::warn!(
                        "no standby copy is kept of some partitions; joining the group without"
                    ),
                    0 => tracing::info!("the standby copies are current; joining the group"),
                    lag => tracing::info!(
                        lag,
                        "the lag of the copies does not fall; joining the group"
                    ),
                }
                join();
            }
            let wait = if is_busy { Duration::ZERO } else { intake.host().until(review_at) };
            self.signal.wait(intake.host(), wait).await;
        }
        self.save_all().await;
    }

    async fn save_all(&self) {
        let intake = &self.intake;
        for &partition in self.followed.keys() {
            if let Some(mut copy) = intake.handover.take_unassigned(partition) {
                copy.save(intake.host()).await;
                intake.handover.put(partition, copy);
            }
        }
    }

    /// Offsets that the copies had yet to read at the latest review, and still have.
    fn lag(&self) -> u64 {
        self.followed.values().map(|it| it.end.0.saturating_sub(it.position.0)).sum()
    }

    /// Begins the copies that are missing, and finds out how far behind each is.
    async fn review(&mut self) -> Result<()> {
        let (intake, now) = (Arc::clone(&self.intake), self.intake.now());
        if self.followed.values().any(|it| now - it.well_at > STALL_LIMIT) {
            tracing::warn!("replacing the readers: the standby's has stalled");
            (self.reader, self.followed) = Default::default();
        }
        let mut others = Vec::from_iter(0..intake.partitions() as i32);
        others.retain(|&partition| !intake.handover.is_assigned(partition));
        let is_short = intake.disk_is_short();
        self.resting.retain(|it, until| (is_short || *until > now) && others.contains(it));
        others.retain(|partition| !self.resting.contains_key(partition));
        if is_short {
            for partition in others.into_iter().take_while(|_| intake.disk_is_short()) {
                self.remove(partition, "less than twice --min-free-disk is free").await?;
            }
            return Ok(());
        }
        let (broker, log) = (intake.broker(), &intake.topics.state);
        let ends = broker.list_offsets(log, &others, OffsetSpec::LastStable, TIMEOUT).await?;
        for (partition, end) in others.into_iter().zip(ends).filter(|(_, end)| *end > 0) {
            let copy = match intake.handover.take_unassigned(partition) {
                Some(copy) => Ok(Some(copy)),
                None => copies::open(&intake, partition).await,
            };
            match copy {
                Ok(Some(copy)) => {
                    let position = copy.position();
                    intake.handover.put(partition, copy);
                    self.seek(partition, position)?.end = LogOffset(end);
                }
                Ok(None) => self.unfollow(partition),
                Err(error @ RestoreError::Retriable(_)) => return Err(error),
                Err(error) => self.give_up(partition, error).await?,
            }
        }
        for followed in self.followed.values_mut().filter(|it| it.position >= it.end) {
            followed.well_at = now;
        }
        Ok(())
    }

    /// Has the reader at this position, unless it is there.
    fn seek(&mut self, partition: i32, position: LogOffset) -> Result<&mut Followed> {
        let intake = &self.intake;
        let reader = match &mut self.reader {
            Some(reader) => reader,
            none => {
                let options = ReaderOptions {
                    queue_kbytes: intake.log_queue_kbytes(),
                    fetch_wait: Duration::from_millis(100),
                    ..ReaderOptions::new(&intake.topics.state, &intake.topics.group)
                };
                none.insert(intake.broker().reader(options, self.signal.to_wake())?)
            }
        };
        if self.followed.get(&partition).is_none_or(|it| it.position != position) {
            reader.start(partition, position.0)?;
            let new = Followed { position, end: position, well_at: intake.now(), may_merge: true };
            self.followed.insert(partition, new);
        }
        Ok(self.followed.get_mut(&partition).expect("it is there by now"))
    }

    fn unfollow(&mut self, partition: i32) {
        if let (Some(_), Some(reader)) = (self.followed.remove(&partition), &mut self.reader) {
            reader.stop(partition);
        }
    }

    /// Does a little for each copy. Returns whether there is more to do.
    async fn follow_all(&mut self) -> bool {
        let (intake, mut is_busy) = (Arc::clone(&self.intake), false);
        for partition in Vec::from_iter(self.followed.keys().copied()) {
            let Some(mut copy) = intake.handover.take_unassigned(partition) else {
                self.unfollow(partition);
                continue;
            };
            match self.follow(partition, &mut copy) {
                Ok(more) => {
                    is_busy |= more;
                    intake.handover.put(partition, copy);
                }
                // The next review opens it again, if the log still reaches back to it.
                Err(RestoreError::Retriable(_)) => {
                    self.unfollow(partition);
                    copy.save(intake.host()).await;
                }
                Err(error) => {
                    match error {
                        RestoreError::Halted(_) => copy.save(intake.host()).await,
                        _ => copy.settle().await,
                    }
                    drop(copy);
                    // If Kafka cannot be asked, the next review meets the error again.
                    let _ = self.give_up(partition, error).await;
                }
            }
        }
        is_busy
    }

    fn follow(&mut self, partition: i32, copy: &mut Replayer) -> Result<bool> {
        let (now, wall) = (self.intake.now(), self.intake.wall_time());
        self.syncing.retain(|it| self.followed.contains_key(it));
        self.seek(partition, copy.position())?;
        let (Some(reader), Some(followed)) = (&mut self.reader, self.followed.get_mut(&partition))
        else {
            return Ok(false);
        };
        let more = reader.has_news(partition) && copy.read(reader, partition, (now, wall))?;
        if copy.position() > followed.position {
            (followed.position, followed.well_at, followed.may_merge) =
                (copy.position(), now, true);
        }
        followed.may_merge = followed.may_merge && copy.merge(now)?;
        if self.syncing.len() < MOST_SYNCING {
            copy.checkpoint(self.intake.host(), self.intake.checkpoint_interval())?;
        }
        self.syncing.retain(|&other| other != partition);
        self.syncing.extend(copy.is_syncing().then_some(partition));
        Ok(more || followed.may_merge)
    }

    async fn give_up(&mut self, partition: i32, error: RestoreError) -> Result<()> {
        let RestoreError::Halted(_) = error else { return self.remove(partition, error).await };
        // The cache stays, since it may now have messages that no replay can reach.
        self.rest(partition, "the state log is damaged, or was written by a newer version");
        Ok(())
    }

    /// Frees the disk of a copy, if the log has all of it.
    async fn remove(&mut self, partition: i32, cause: impl Display) -> Result<()> {
        self.unfollow(partition);
        if let Some(mut copy) = self.intake.handover.take_unassigned(partition) {
            copy.settle().await;
        }
        if copies::remove_if_redundant(&self.intake, partition).await? {
            self.rest(partition, cause);
        }
        Ok(())
    }

    /// Does without a copy of the partition for a while.
    fn rest(&mut self, partition: i32, cause: impl Display) {
        tracing::warn!(partition, "no standby copy is kept for now: {cause}");
        self.unfollow(partition);
        let until = self.intake.now() + self.intake.settings().limits.keep_unused_caches;
        self.resting.insert(partition, until);
    }
}
