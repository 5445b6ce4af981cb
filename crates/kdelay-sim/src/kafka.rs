//! The model of Kafka: kdelay's own topics, its consumer group and its transactions.
//!
//! Invariant: as on a real broker, the fence checks the group's generation when offsets are sent,
//! and never who owns a partition.

use std::collections::BTreeMap;

use kdelay_engine::{CommittedFrame, PartitionBounds};
use kdelay_slotlog::{IdsOffset, IntakeOffset, LogOffset};

use crate::log::{Log, TransactionId};
use crate::request::RawRecord;
use crate::topics::Topics;

const TRANSACTION_TIMEOUT_MS: u64 = 2_500;

/// A group offset and its metadata.
#[derive(Clone, Copy, Debug)]
pub(crate) struct GroupOffset {
    pub position: IntakeOffset,
    pub last_committed: Option<CommittedFrame>,
    pub ids_trim_offset: Option<IdsOffset>,
}

/// One unbroken spell in which the group gives a partition to a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Lease {
    pub worker: usize,
    pub since_generation: u64,
}

#[derive(Default)]
pub(crate) struct Partition {
    /// Each request with its timestamp.
    pub intake: Log<(u64, RawRecord)>,
    /// Keys and values.
    pub state: Log<(Vec<u8>, Vec<u8>)>,
    pub offset: Option<GroupOffset>,
    /// Also in the offset's metadata: how far past it named requests have been announced.
    pub announced: Option<IntakeOffset>,
    pub lease: Option<Lease>,
}

impl Partition {
    pub(crate) fn state_bytes(&self) -> usize {
        let offsets = self.state.start..self.state.end();
        offsets.filter_map(|offset| self.state.committed(offset)).map(|it| it.1.len()).sum()
    }
}

struct Open {
    began: u64,
    offsets: Vec<(i32, GroupOffset)>,
    announced: BTreeMap<i32, IntakeOffset>,
}

pub(crate) struct Kafka {
    pub cluster: String,
    pub intake_id: u128,
    pub partitions: Vec<Partition>,
    pub ids: Log<Vec<u8>>,
    pub topics: Topics,
    pub generation: u64,
    open: BTreeMap<TransactionId, Open>,
    transactions: TransactionId,
}

impl Kafka {
    pub(crate) fn new(partitions: usize) -> Self {
        Self {
            cluster: "first".into(),
            intake_id: 1,
            partitions: (0..partitions).map(|_| Partition::default()).collect(),
            ids: Log::default(),
            topics: Topics::new(),
            generation: 0,
            open: BTreeMap::new(),
            transactions: 0,
        }
    }

    pub(crate) fn partition(&self, partition: i32) -> &Partition {
        &self.partitions[partition as usize]
    }

    pub(crate) fn partition_mut(&mut self, partition: i32) -> &mut Partition {
        &mut self.partitions[partition as usize]
    }

    /// Starts a new generation, in which `owner` says who has each partition.
    pub(crate) fn rebalance(
        &mut self,
        mut owner: impl FnMut(usize, Option<usize>) -> Option<usize>,
    ) {
        self.generation += 1;
        for (index, partition) in self.partitions.iter_mut().enumerate() {
            let before = partition.lease.map(|lease| lease.worker);
            let after = owner(index, before);
            if after != before {
                let since_generation = self.generation;
                partition.lease = after.map(|worker| Lease { worker, since_generation });
            }
        }
    }

    pub(crate) fn new_transaction_id(&mut self) -> TransactionId {
        self.transactions += 1;
        self.transactions
    }

    /// Begins a transaction with pending offsets, unless the generation is stale.
    pub(crate) fn send_offsets(
        &mut self,
        generation: u64,
        offsets: Vec<(i32, GroupOffset)>,
        announced: BTreeMap<i32, IntakeOffset>,
        now: u64,
    ) -> Option<TransactionId> {
        (generation == self.generation).then(|| {
            let transaction = self.new_transaction_id();
            self.open.insert(transaction, Open { began: now, offsets, announced });
            transaction
        })
    }

    pub(crate) fn is_open(&self, transaction: TransactionId) -> bool {
        self.open.contains_key(&transaction)
    }

    /// The transaction that keeps a partition's offset from being stable.
    pub(crate) fn blocker(&self, partition: i32) -> Option<TransactionId> {
        let blocks = |open: &Open| open.offsets.iter().any(|it| it.0 == partition);
        self.open.iter().find(|(_, open)| blocks(open)).map(|(&transaction, _)| transaction)
    }

    pub(crate) fn end_transaction(&mut self, transaction: TransactionId, commit: bool) {
        let Some(open) = self.open.remove(&transaction) else { return };
        self.ids.end_transaction(transaction, commit);
        for (partition, offset) in open.offsets {
            let announced = open.announced.get(&partition).copied();
            let partition = self.partition_mut(partition);
            partition.state.end_transaction(transaction, commit);
            if commit {
                (partition.offset, partition.announced) = (Some(offset), announced);
            }
        }
    }

    /// Aborts the transactions that have been open for too long, and counts them.
    pub(crate) fn expire_transactions(&mut self, now: u64) -> u64 {
        let old = self.open.iter().filter(|(_, open)| open.began + TRANSACTION_TIMEOUT_MS <= now);
        let old: Vec<_> = old.map(|(&transaction, _)| transaction).collect();
        old.iter().for_each(|&transaction| self.end_transaction(transaction, false));
        old.len() as u64
    }

    /// The lowest committed floor of `T.ids`, if every partition has one.
    pub(crate) fn ids_trim_offset(&self) -> Option<IdsOffset> {
        self.partitions.iter().map(|partition| partition.offset?.ids_trim_offset).min()?
    }

    pub(crate) fn bounds(&self, partition: i32, accept_data_loss: bool) -> PartitionBounds {
        let Partition { intake, state, offset, .. } = self.partition(partition);
        PartitionBounds {
            cluster: self.cluster.clone(),
            log_start: LogOffset(state.start),
            log_end: LogOffset(state.end()),
            intake_id: self.intake_id,
            intake_start: IntakeOffset(intake.start),
            intake_end: IntakeOffset(intake.end()),
            ids_start: IdsOffset(self.ids.start),
            ids_end: IdsOffset(self.ids.end()),
            group_offset: offset.map(|offset| offset.position),
            last_committed: offset.and_then(|offset| offset.last_committed),
            accept_data_loss,
        }
    }
}
