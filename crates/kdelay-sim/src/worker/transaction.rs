//! Commits a batch as the real driver does: offsets, records and notices, events and frames, commit.

use std::ops::Range;
use std::sync::Arc;

use kdelay_engine::{Abort, Batch, Blame, CommittedFrame, Destination, Outgoing};
use kdelay_slotlog::{LogOffset, Notice, pieces};

use super::{Phase, Worker};
use crate::coverage::Seen;
use crate::kafka::GroupOffset;
use crate::log::TransactionId;
use crate::model::{Commit, Seal};
use crate::request::RawRecord;
use crate::world::{Output, World};

/// How long a record for an unavailable target takes to fail.
const DELIVERY_TIMEOUT_MS: u64 = 200;

enum Stage {
    Offsets,
    Records,
    Frames,
    Commit,
    Abort(Abort),
}

pub(super) struct Transaction {
    pub at: u64,
    stage: Stage,
    id: Option<TransactionId>,
    generation: u64,
    seal: Seal,
    batch: Batch,
    outputs: Vec<Output>,
    logged: Vec<(Range<LogOffset>, usize)>,
}

impl Transaction {
    pub(super) fn has_frame_for(&self, partition: i32) -> bool {
        self.batch.frames.iter().any(|frame| frame.0 == partition)
    }

    fn send_offsets(&mut self, world: &mut World) -> Stage {
        let offsets = self.batch.frames.iter().zip(&self.batch.pending).map(
            |((partition, frame), &pending)| {
                let (header, pending) = (frame.header, Some(pending));
                let last_committed = Some(CommittedFrame {
                    log_id: header.log_id,
                    sequence: header.sequence,
                    pending,
                    trim_offset: Some(header.trim_offset),
                });
                let (position, ids_trim_offset) =
                    (header.intake_position, Some(frame.ids_trim_offset()));
                (*partition, GroupOffset { position, last_committed, ids_trim_offset })
            },
        );
        let (offsets, announced) = (offsets.collect(), self.batch.announced.clone());
        self.id = world.kafka.send_offsets(self.generation, offsets, announced, world.now);
        if self.id.is_none() {
            world.trouble(Seen::StaleGeneration);
            return Stage::Abort(Abort::Unattributed);
        }
        Stage::Records
    }

    fn send_records(&mut self, world: &mut World) -> Stage {
        for notice in &self.batch.notices {
            if matches!(notice, Notice::Restatement { .. }) {
                world.note(Seen::Restatement);
            }
            world.kafka.ids.append(self.id, notice.encode());
        }
        let mut blamed: Vec<(Arc<str>, Blame)> = Vec::new();
        for record in self.batch.records() {
            let mut output = output(record, self.seal.wall);
            if let Destination::Target { topic, .. } = record.destination() {
                let (place, body) = ((&**topic, output.partition), (record.key(), record.value()));
                match world.kafka.topics.produce(place, body, record.wire_bytes()) {
                    Ok(offset) => output.offset = offset,
                    Err(_) if blamed.iter().any(|it| it.0 == *topic) => {}
                    Err(blame) => blamed.push((Arc::clone(topic), blame)),
                }
            }
            self.outputs.push(output);
        }
        if blamed.is_empty() {
            return Stage::Frames;
        }
        if blamed.iter().all(|(_, blame)| matches!(blame, Blame::Rejected(_))) {
            world.note(Seen::TargetRejectedRecord);
        } else if world.rng.u8(..3) == 0 {
            world.note(Seen::UnnamedCulprit);
            return Stage::Abort(Abort::SomeTarget);
        } else {
            world.note(Seen::TargetUnavailable);
            self.at += DELIVERY_TIMEOUT_MS;
        }
        Stage::Abort(Abort::Targets(blamed))
    }

    fn send_frames(&mut self, world: &mut World) -> Stage {
        for (partition, frame) in &self.batch.frames {
            let (bytes, log) = (frame.encode(), &mut world.kafka.partition_mut(*partition).state);
            let start = log.end();
            for (key, value) in pieces(&bytes, world.setup.piece_bytes) {
                log.append(self.id, (key.to_vec(), value.to_vec()));
            }
            let end = log.end();
            self.logged.push((LogOffset(start)..LogOffset(end), bytes.len()));
            let coverage = &mut world.history.coverage;
            coverage.add(Seen::MultiPieceFrame, (end > start + 1).into());
            coverage
                .add(Seen::Snapshot, frame.inserted.iter().any(|inserted| inserted.copy).into());
        }
        Stage::Commit
    }

    fn end(&self, commit: bool, world: &mut World) {
        if let Some(id) = self.id {
            world.kafka.end_transaction(id, commit);
        }
    }

    fn commit(&mut self, world: &mut World) {
        self.end(true, world);
        let outputs = std::mem::take(&mut self.outputs);
        let acknowledged = |index: usize| Some((outputs[index].partition, outputs[index].offset));
        let events: Vec<_> = self.batch.take_events(acknowledged).collect();
        for (partition, frame) in &self.batch.frames {
            let (header, inserted, removed) =
                (frame.header, frame.inserted.len(), frame.removed.len());
            world.trace(format_args!("frame {partition}: +{inserted} -{removed} {header:?}"));
        }
        events.iter().for_each(|event| world.trace(format_args!("{event:?}")));
        if let Some(model) = &mut world.model {
            let (seal, batch) = (&self.seal, &self.batch);
            let commit = Commit { now: world.now, seal, batch, outputs: &outputs, events: &events };
            model.check_commit(&commit, &mut world.history.coverage);
        }
        world.history.coverage.note(Seen::Commit);
        world.history.outputs.extend(outputs);
        world.history.events.extend(events);
    }
}

fn output(record: Outgoing<'_>, at: u64) -> Output {
    let owned = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
    let header = |(name, value)| (String::from_utf8_lossy(name).into_owned(), owned(value));
    let target = match record.destination() {
        Destination::Dead => None,
        Destination::Target { topic, .. } => Some(topic.to_string()),
    };
    let partition = record.partition().unwrap_or(0);
    let (key, value) = (owned(record.key()), owned(record.value()));
    let record = RawRecord { key, value, headers: record.headers().map(header).collect() };
    Output { target, partition, offset: 0, at, record }
}

impl Worker {
    /// Returns whether there was a batch.
    pub(super) fn seal(&mut self, world: &mut World) -> bool {
        let Some(batch) = self.engine.seal() else { return false };
        let adopted = self.held.iter().filter_map(|(&partition, held)| match held.phase {
            Phase::Serving { adopted_at, .. } => Some((partition, adopted_at)),
            _ => None,
        });
        self.transaction = Some(Transaction {
            at: world.soon(),
            stage: Stage::Offsets,
            id: None,
            generation: self.generation,
            seal: Seal { now: world.now, wall: self.wall, adopted: adopted.collect() },
            batch,
            outputs: Vec::new(),
            logged: Vec::new(),
        });
        true
    }

    pub(super) fn advance_transaction(&mut self, world: &mut World) {
        let Some(mut transaction) = self.transaction.take_if(|it| it.at <= world.now) else {
            return;
        };
        transaction.at = world.soon();
        let fenced = transaction.id.is_some_and(|id| !world.kafka.is_open(id));
        transaction.stage = match std::mem::replace(&mut transaction.stage, Stage::Commit) {
            Stage::Abort(abort) => {
                world.trace(format_args!("worker {} aborts: {abort:?}", self.index));
                transaction.end(false, world);
                if let Some(model) = &mut world.model {
                    model.aborted_at = world.now;
                }
                return self.engine.aborted(&abort);
            }
            _ if fenced || world.unlucky() => {
                world.trouble(Seen::Abort);
                Stage::Abort(Abort::Unattributed)
            }
            Stage::Offsets => transaction.send_offsets(world),
            Stage::Records => transaction.send_records(world),
            Stage::Frames => transaction.send_frames(world),
            Stage::Commit if world.unlucky() => return self.lose_outcome(transaction, world),
            Stage::Commit => return self.commit(transaction, world),
        };
        self.transaction = Some(transaction);
    }

    fn commit(&mut self, mut transaction: Transaction, world: &mut World) {
        transaction.commit(world);
        self.engine.committed(transaction.batch, transaction.logged);
        let Some(model) = &world.model else { return };
        for status in self.engine.shard_status() {
            if self.owns(status.partition, world) {
                model.check_pending("status", status.partition, status.pending);
            }
        }
    }

    fn lose_outcome(&mut self, mut transaction: Transaction, world: &mut World) {
        if world.rng.bool() {
            world.trouble(Seen::UnknownButCommitted);
            transaction.commit(world);
        } else {
            // It stays open until the restore fences it.
            world.trouble(Seen::UnknownAndAborted);
        }
        for &(partition, _) in &transaction.batch.frames {
            self.start_over(partition, true, world);
        }
        self.engine.aborted(&Abort::Unattributed);
    }
}
