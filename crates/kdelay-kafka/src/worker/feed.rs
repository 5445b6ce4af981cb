//! Reads the intake and `T.ids` into the engine, from wherever it asks and as fast as it has room.
//!
//! Invariant: the engine sees each partition's records in order, with no gap that it was not told of.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use kdelay_engine::{Engine, IdsPositions};
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{IdsOffset, IntakeOffset};

use super::mailbox::waker;
use crate::client::{self, Isolation, Reader, ReaderOptions};
use crate::intake::Intake;

/// About two milliseconds of parsing, after which deliveries get their turn.
const RECORDS_PER_TURN: usize = 2_048;
const NOTICES_PER_TURN: usize = 64;
/// Fetched and not yet parsed, over all partitions.
const QUEUE_KBYTES: u32 = 16 << 10;

pub(super) struct Feed {
    intake: Arc<Intake>,
    requests: Reader,
    notices: [Reader; 2],
    /// The next offset that each reader will hand over.
    positions: HashMap<i32, IntakeOffset>,
    ids_positions: IdsPositions,
    turn: usize,
    /// The latest request that a broker stamped: where it lies, and when it was appended.
    pub latest_append: Option<(i32, IntakeOffset, UnixMillis)>,
}

impl Feed {
    pub(super) fn new(intake: Arc<Intake>) -> client::Result<Self> {
        // The embedded broker sleeps all of this, even if a record arrives meanwhile.
        let fetch_wait = Duration::from_millis(if intake.settings().embedded { 5 } else { 100 });
        let reader = |isolation, queue_kbytes| {
            let options = ReaderOptions {
                group: intake.topics.group.clone(),
                isolation,
                fetch_wait,
                queue_kbytes,
            };
            Reader::new(&intake.settings().connection, options, waker())
        };
        // An aborted announcement still describes a real request.
        let notices = || reader(Isolation::Uncommitted, 4 << 10);
        Ok(Self {
            requests: reader(Isolation::Committed, (QUEUE_KBYTES / intake.partitions()).max(256))?,
            notices: [notices()?, notices()?],
            positions: HashMap::new(),
            ids_positions: [None; 2],
            turn: 0,
            latest_append: None,
            intake,
        })
    }

    /// Of the reader of `T.ids` that is further behind.
    pub(super) fn ids_position(&self) -> Option<IdsOffset> {
        self.ids_positions.into_iter().flatten().min()
    }

    pub(super) fn stop(&mut self, partition: i32) {
        self.positions.remove(&partition);
        self.requests.stop(&self.intake.topics.intake, partition);
    }

    /// Feeds a bounded number of requests. Returns whether it fed any, or the partition that failed.
    pub(super) fn requests(
        &mut self,
        engine: &mut Engine,
        running: &[i32],
    ) -> Result<bool, (i32, client::Error)> {
        let (mut left, mut fed) = (RECORDS_PER_TURN, false);
        for nth in 0..running.len() {
            let partition = running[(self.turn + nth) % running.len()];
            let read =
                self.partition(engine, partition, left).map_err(|error| (partition, error))?;
            fed |= read.is_some();
            left = left.saturating_sub(read.unwrap_or(0));
            if left == 0 {
                self.turn += nth + 1;
                break;
            }
        }
        Ok(fed)
    }

    /// How many records it read, unless there was nothing new.
    fn partition(
        &mut self,
        engine: &mut Engine,
        partition: i32,
        most: usize,
    ) -> client::Result<Option<usize>> {
        let topic = &self.intake.topics.intake;
        let Some(wanted) = engine.intake_wanted(partition) else { return Ok(None) };
        if self.positions.get(&partition) != Some(&wanted) {
            self.requests.start(topic, partition, wanted.0)?;
            self.positions.insert(partition, wanted);
        }
        if !self.requests.has_news(topic, partition) {
            return Ok(None);
        }
        let mut room @ 1.. = engine.intake_room(partition) else { return Ok(None) };
        let mut read = 0;
        let drained = self.requests.drain(topic, partition, most, |fetched| {
            let (offset, record) = (IntakeOffset(fetched.offset), fetched.record);
            if let Some(appended) = fetched.timestamp.filter(|_| fetched.log_append_time) {
                self.latest_append = Some((partition, offset, appended));
            }
            let bytes = engine.accept_request(partition, offset, fetched.timestamp, record);
            (read, room) = (read + 1, room.saturating_sub(bytes));
            if room == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        engine.advance_intake(partition, IntakeOffset(drained.position));
        self.positions.insert(partition, IntakeOffset(drained.position));
        Ok(Some(read))
    }

    /// Feeds a bounded number of notices. Returns whether there was anything new.
    pub(super) fn notices(&mut self, engine: &mut Engine) -> client::Result<bool> {
        let (topic, mut fed) = (&self.intake.topics.ids, false);
        for (nth, reader) in self.notices.iter_mut().enumerate() {
            let Some(mut position) = engine.ids_wanted(self.ids_positions)[nth] else {
                self.ids_positions[nth].take().inspect(|_| reader.stop(topic, 0));
                continue;
            };
            if self.ids_positions[nth].take() != Some(position) {
                reader.start(topic, 0, position.0)?;
            }
            if reader.has_news(topic, 0) {
                let drained = reader.drain(topic, 0, NOTICES_PER_TURN, |fetched| {
                    let end = IdsOffset(fetched.offset + 1);
                    engine.accept_notice(std::mem::replace(&mut position, end)..end, fetched.record.value);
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
