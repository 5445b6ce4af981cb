//! What all the shards of an engine share.

use std::collections::BTreeMap;
use std::sync::Arc;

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
    pub(crate) fn new(config: Config, throttle: Arc<Throttle>) -> Self {
        let (now, shards, targets, unreported, commands, maintenance) = Default::default();
        Self {
            config,
            throttle,
            now,
            partitions: 1,
            shards,
            targets,
            unreported,
            commands,
            maintenance,
        }
    }
}
