//! Fetches what the engine wants to know of the cluster. Each kind has a task, so none delays another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kdelay_engine::{Abort, Blame, Engine, GroupBarrierResult, TopicMetadata};
use kdelay_slotlog::IntakeOffset;

use super::group_barrier::wait_for_group;
use super::target_metadata::TargetDescriber;
use crate::broker::{Broker, OffsetSpec};
use crate::context::IntakeContext;
use crate::host::Host;
use crate::task::{Signal, Task};

const TIMEOUT: Duration = Duration::from_secs(2);

type TargetSet = BTreeSet<Arc<str>>;
type DescribeRequest = (Vec<Arc<str>>, TargetSet);

pub(super) struct Lookups {
    end_offsets: Task<Vec<i32>, Vec<Option<IntakeOffset>>>,
    group_barrier: Task<Option<Vec<IntakeOffset>>, GroupBarrierResult>,
    targets: Task<DescribeRequest, Vec<Option<TopicMetadata>>>,
    /// Since targets were last described.
    timed_out: TargetSet,
}

impl Lookups {
    pub(super) fn start<H: Host>(intake: &Arc<IntakeContext<H>>, signal: &Signal) -> Self {
        let end_offsets = Task::spawn(intake, "end-offsets", signal, fetch_end_offsets);
        let group_barrier = Task::spawn(intake, "group-barrier", signal, wait_for_group);
        let mut describer = TargetDescriber::default();
        let describe = async move |intake: &_, (targets, timed_out): DescribeRequest| {
            describer.describe(intake, &targets, timed_out).await.unwrap_or_default()
        };
        let targets = Task::spawn(intake, "describe", signal, describe);
        Self { end_offsets, group_barrier, targets, timed_out: TargetSet::new() }
    }

    pub(super) fn fetch_end_offsets(&self, partitions: Vec<i32>) {
        self.end_offsets.send(partitions);
    }

    pub(super) fn wait_for_group(&self, earlier: Option<Vec<IntakeOffset>>) {
        self.group_barrier.send(earlier);
    }

    pub(super) fn describe_targets(&mut self, targets: Vec<Arc<str>>) {
        self.targets.send((targets, std::mem::take(&mut self.timed_out)));
    }

    /// A time-out says something of a target that its metadata may hide.
    pub(super) fn note_abort(&mut self, abort: &Abort) {
        if let Abort::Targets(blamed) = abort {
            let unavailable = blamed.iter().filter(|it| matches!(it.1, Blame::Unavailable));
            self.timed_out.extend(unavailable.map(|it| Arc::clone(&it.0)));
        }
    }

    /// Gives the engine the answers that have come.
    pub(super) fn poll(&self, engine: &mut Engine) {
        self.end_offsets.poll().into_iter().for_each(|ends| engine.end_offsets_fetched(ends));
        self.group_barrier.poll().into_iter().for_each(|it| engine.group_barrier_ended(it));
        self.targets.poll().into_iter().for_each(|metadata| engine.targets_described(metadata));
    }
}

/// Leaves out partitions without a leader, which would fail the one request for all.
async fn fetch_end_offsets<H: Host>(
    intake: &IntakeContext<H>,
    partitions: Vec<i32>,
) -> Vec<Option<IntakeOffset>> {
    let led: Vec<i32> = partitions.iter().copied().filter(|&it| intake.has_leader(it)).collect();
    let (topic, spec) = (&intake.topics.intake, OffsetSpec::Latest);
    let ends = intake.broker().list_offsets(topic, &led, spec, TIMEOUT).await.unwrap_or_default();
    let ends: BTreeMap<i32, u64> = led.into_iter().zip(ends).collect();
    partitions.iter().map(|partition| ends.get(partition).copied().map(IntakeOffset)).collect()
}
