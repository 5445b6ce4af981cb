//! A machine: what outlives a process, and the process that runs on it, if one does.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use kdelay_node::{IntakeHandle, Node};

use crate::host::SimHost;
use crate::kafka::topics::INTAKE;
use crate::runtime::clock::Clock;
use crate::runtime::data_dir::SimDataDir;

/// A node may believe a clock that is no further ahead of the brokers' than this.
const BELIEVED_AHEAD_MS: i64 = 5_000;
/// One that starts with a worse clock goes by a transaction, and may be behind by as long as it took.
const LONGEST_TRANSACTION_MS: i64 = 20_000;

pub(crate) struct Machine {
    pub data_dir: SimDataDir,
    /// How far its wall clock is ahead of the brokers'.
    pub skew_ms: Arc<AtomicI64>,
    /// How far ahead a node here may ever have believed itself.
    pub believed_ms: RangeInclusive<i64>,
    /// How often it has lost its data directory, and with that its instance id.
    pub directories_lost: u32,
    /// What the cluster calls itself to this machine, if that makes its caches another cluster's.
    pub cluster_id: Option<&'static str>,
    pub node: Option<Rc<Node<SimHost>>>,
    pub is_stopping: bool,
}

pub(crate) fn intake_of(node: &Node<SimHost>) -> &IntakeHandle<SimHost> {
    node.intake(INTAKE).expect("every node serves the intake")
}

impl Machine {
    pub(crate) fn new(clock: &Arc<Clock>) -> Self {
        Self {
            data_dir: SimDataDir { drive: Arc::default(), clock: Arc::clone(clock) },
            skew_ms: Arc::default(),
            believed_ms: 0..=0,
            directories_lost: 0,
            cluster_id: None,
            node: None,
            is_stopping: false,
        }
    }

    pub(crate) fn skew_ms(&self) -> i64 {
        self.skew_ms.load(Relaxed)
    }

    pub(crate) fn set_skew_ms(&mut self, skew_ms: i64) {
        self.skew_ms.store(skew_ms, Relaxed);
        if skew_ms <= BELIEVED_AHEAD_MS {
            self.may_believe(skew_ms);
        }
    }

    pub(crate) fn note_start(&mut self) {
        if self.skew_ms() > BELIEVED_AHEAD_MS {
            self.may_believe(-LONGEST_TRANSACTION_MS);
        }
    }

    fn may_believe(&mut self, skew_ms: i64) {
        self.believed_ms =
            skew_ms.min(*self.believed_ms.start())..=skew_ms.max(*self.believed_ms.end());
    }
}
