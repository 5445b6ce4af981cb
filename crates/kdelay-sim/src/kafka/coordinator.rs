//! What the transaction coordinator knows: ids, their epochs and their open transactions.

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_node::Committed;

use super::group::Generation;
use super::log::TransactionId;
use crate::request::RawRecord;
use crate::runtime::clock::MS;
use crate::setup::Setup;

/// What a producer's requests carry.
#[derive(Clone, Debug)]
pub(crate) struct Ticket {
    /// Empty for a producer without transactions.
    pub id: Arc<str>,
    pub epoch: u64,
    pub machine: usize,
    /// Which of the producer's transactions is meant, or else which producer. Only the checks can
    /// see this.
    pub nth: u64,
}

impl Ticket {
    pub(crate) fn is_transactional(&self) -> bool {
        !self.id.is_empty()
    }
}

pub(crate) struct Written {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offset: u64,
    pub record: Arc<RawRecord>,
}

pub(crate) struct Transaction {
    pub number: TransactionId,
    pub ticket: Ticket,
    pub(super) began: u64,
    /// `None` in the second half of a torn transaction.
    pub proof: Option<Generation>,
    pub offsets: Vec<(i32, Committed)>,
    pub written: Vec<Written>,
    /// When its producer was given the first record.
    pub written_at: Option<u64>,
    /// It has a partition without a leader, which can take no marker.
    pub wedged: bool,
    pub torn: bool,
}

pub(super) struct Identity {
    pub(super) epoch: u64,
    pub(super) timeout: u64,
    pub(super) used_at: u64,
    pub open: Option<Transaction>,
    pub(super) committed_last: Option<bool>,
    pub(super) wedged: bool,
    /// Partitions that the client takes to be in its transaction, which has been ended under it.
    pub stale_partitions: Vec<(Arc<str>, i32)>,
}

pub(crate) struct Coordinator {
    pub(super) identities: BTreeMap<Arc<str>, Identity>,
    pub(super) id_expiry: u64,
    /// For the checks to take.
    pub committed: Vec<Transaction>,
    /// A proxy will replay a commit into its producer's next transaction.
    pub replays_a_commit: bool,
    /// Produce requests are throttled to this many bytes a second, until this time.
    pub quota: (u64, u64),
}

impl Coordinator {
    pub(super) fn new(setup: &Setup) -> Self {
        Self {
            identities: BTreeMap::new(),
            id_expiry: setup.id_expiry_ms * MS,
            committed: Vec::new(),
            replays_a_commit: false,
            quota: (1, 0),
        }
    }

    pub(super) fn open(&self) -> impl Iterator<Item = &Transaction> {
        self.identities.values().filter_map(|identity| identity.open.as_ref())
    }

    pub(crate) fn has_open(&self, machine: usize) -> bool {
        self.open().any(|transaction| transaction.ticket.machine == machine)
    }

    pub(crate) fn holds_offset_of(&self, partitions: &[i32]) -> bool {
        self.open().flat_map(|it| &it.offsets).any(|(partition, _)| partitions.contains(partition))
    }

    pub(super) fn identity(&mut self, id: &str) -> &mut Identity {
        self.identities.get_mut(id).expect("the ticket was checked")
    }
}
