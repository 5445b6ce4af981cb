//! What all the shards of an engine share.

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_protocol::UnixMillis;

use crate::clock::Now;
use crate::command::Command;
use crate::config::Config;
use crate::status::MaintenanceCounts;
use crate::targets::Targets;
use crate::throttle::Throttle;

pub(crate) struct Context {
    pub config: Config,
    pub throttle: Arc<Throttle>,
    pub now: Now,
    /// How far that is ahead of the true time.
    pub lead_ms: u64,
    /// How many the intake has, and how many of them are here.
    pub partitions: u32,
    pub shards: usize,
    pub targets: Targets,
    /// Deliveries to limited targets, of which the next transaction tells the other instances.
    pub unreported: BTreeMap<Arc<str>, u64>,
    /// They gather until the worker takes them.
    pub commands: Vec<Command>,
    pub maintenance: MaintenanceCounts,
}

impl Context {
    /// For the cancel barrier, since an end offset vouches only for a time that has come.
    pub(crate) fn true_now(&self) -> Now {
        Now { wall: UnixMillis(self.now.wall.0.saturating_sub(self.lead_ms)), ..self.now }
    }

    pub(crate) fn new(config: Config, throttle: Arc<Throttle>) -> Self {
        let (now, lead_ms, shards, targets, unreported, commands, maintenance) = Default::default();
        Self {
            config,
            throttle,
            now,
            lead_ms,
            partitions: 1,
            shards,
            targets,
            unreported,
            commands,
            maintenance,
        }
    }
}
