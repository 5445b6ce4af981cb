//! Reads the intake and `T.ids` into the engine, from wherever it asks and as fast as it has room.
//!
//! Invariant: the engine sees each partition's records in order, with no gap that it was not told of.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::time::Duration;

use kdelay_engine::{Engine, IdsPositions, ShardId};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{IdsOffset, IntakeOffset};

use crate::broker::{Broker, Isolation, Reader, ReaderOptions};
use crate::context::IntakeContext;
use crate::error::{KafkaError, Result};
use crate::host::Host;
use crate::task::Signal;

const FETCH_WAIT: Duration = Duration::from_millis(100);
const NOTICES_PER_TURN: usize = 64;
/// Fetched and not yet parsed, over all partitions.
const QUEUE_KBYTES: u32 = 16 << 10;

pub(super) struct Feed<H: Host> {
    records_per_turn: usize,
    requests: <H::Broker as Broker>::Reader,
    notices: [<H::Broker as Broker>::Reader; 2],
    /// The next offset that each reader will hand over.
    positions: BTreeMap<i32, IntakeOffset>,
    ids_positions: IdsPositions,
    /// Partitions take turns at being read first.
    first_partition: i32,
    latest_append: Option<(i32, IntakeOffset, UnixMillis)>,
}

impl<H: Host> Feed<H> {
    pub(super) fn new(intake: &IntakeContext<H>, signal: &Signal) -> Result<Self> {
        let reader = |topic: &str, isolation, queue_kbytes| {
            let (topic, group) = (topic.to_owned(), intake.topics.group.clone());
            let options =
                ReaderOptions { topic, group, isolation, fetch_wait: FETCH_WAIT, queue_kbytes };
            intake.broker().reader(options, signal.to_wake())
        };
        // An aborted announcement still describes a real request. Offers and replies follow a commit.
        let notices = || reader(&intake.topics.ids, Isolation::Uncommitted, 4 << 10);
        let queue_kbytes = (QUEUE_KBYTES / intake.partitions()).max(256);
        Ok(Self {
            records_per_turn: intake.settings().limits.records_per_turn,
            requests: reader(&intake.topics.intake, Isolation::Committed, queue_kbytes)?,
            notices: [notices()?, notices()?],
            positions: BTreeMap::new(),
            ids_positions: [None; 2],
            first_partition: 0,
            latest_append: None,
        })
    }

    /// Of the reader of `T.ids` that is further behind.
    pub(super) fn ids_position(&self) -> Option<IdsOffset> {
        self.ids_positions.into_iter().flatten().min()
    }

    /// The latest request that a broker stamped: where it lies, and when it was appended.
    pub(super) fn take_latest_append(&mut self) -> Option<(i32, IntakeOffset, UnixMillis)> {
        self.latest_append.take()
    }

    pub(super) fn stop(&mut self, partition: i32) {
        self.positions.remove(&partition);
        self.requests.stop(partition);
    }

    /// Feeds a bounded number of requests. Returns whether it fed any, or the partition that failed.
    pub(super) fn read_requests(
        &mut self,
        engine: &mut Engine,
        running: &BTreeMap<i32, ShardId>,
    ) -> Result<bool, (i32, KafkaError)> {
        let (mut left, mut fed) = (self.records_per_turn, false);
        let first = self.first_partition;
        for (&partition, _) in running.range(first..).chain(running.range(..first)) {
            let read =
                self.read_partition(engine, partition, left).map_err(|it| (partition, it))?;
            fed |= read.is_some();
            left = left.saturating_sub(read.unwrap_or(0));
            if left == 0 {
                self.first_partition = partition + 1;
                break;
            }
        }
        Ok(fed)
    }

    /// How many records it read, unless there was nothing new.
    fn read_partition(
        &mut self,
        engine: &mut Engine,
        partition: i32,
        most: usize,
    ) -> Result<Option<usize>> {
        let Some(wanted) = engine.intake_wanted(partition) else { return Ok(None) };
        if self.positions.get(&partition) != Some(&wanted) {
            self.requests.start(partition, wanted.0)?;
            self.positions.insert(partition, wanted);
        }
        if !self.requests.has_news(partition) {
            return Ok(None);
        }
        let mut room @ 1.. = engine.intake_room(partition) else { return Ok(None) };
        let mut read = 0;
        let drained = self.requests.drain(partition, most, |fetched| {
            let (offset, record) = (IntakeOffset(fetched.offset), fetched.record);
            if let Some(appended) = fetched.timestamp.filter(|_| fetched.log_append_time) {
                self.latest_append = Some((partition, offset, appended));
            }
            engine.set_log_append_time(fetched.log_append_time);
            let bytes = engine.accept_request(partition, offset, fetched.timestamp, record);
            (read, room) = (read + 1, room.saturating_sub(bytes));
            if room == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        engine.advance_intake(partition, IntakeOffset(drained.position));
        self.positions.insert(partition, IntakeOffset(drained.position));
        Ok(Some(read))
    }

    /// Feeds a bounded number of notices. Returns whether there was anything new.
    pub(super) fn read_notices(&mut self, engine: &mut Engine) -> Result<bool> {
        let mut fed = false;
        for (nth, reader) in self.notices.iter_mut().enumerate() {
            let Some(mut position) = engine.ids_wanted(self.ids_positions)[nth] else {
                self.ids_positions[nth].take().inspect(|_| reader.stop(0));
                continue;
            };
            if self.ids_positions[nth].take() != Some(position) {
                reader.start(0, position.0)?;
            }
            if reader.has_news(0) {
                let drained = reader.drain(0, NOTICES_PER_TURN, |fetched| {
                    let end = IdsOffset(fetched.offset + 1);
                    let covered = std::mem::replace(&mut position, end)..end;
                    engine.accept_notice(covered, fetched.record.value);
                    ControlFlow::Continue(())
                })?;
                engine.accept_notice(position..IdsOffset(drained.position), None);
                (position, fed) = (IdsOffset(drained.position), true);
            }
            self.ids_positions[nth] = Some(position);
        }
        Ok(fed)
    }
}
