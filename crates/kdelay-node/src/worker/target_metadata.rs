//! Describes targets, and turns what the cluster says into what the engine acts on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kdelay_engine::TopicMetadata;

use crate::broker::{Broker, PartitionInfo, TopicInfo};
use crate::context::IntakeContext;
use crate::error::ErrorKind;
use crate::host::Host;

const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct TargetDescriber {
    /// Targets whose records have timed out, and that have been short of replicas ever since.
    timed_out: BTreeSet<Arc<str>>,
}

impl TargetDescriber {
    /// `timed_out` are those whose records have timed out since the last call.
    pub(super) async fn describe<H: Host>(
        &mut self,
        intake: &IntakeContext<H>,
        targets: &[Arc<str>],
        timed_out: BTreeSet<Arc<str>>,
    ) -> Option<Vec<Option<TopicMetadata>>> {
        self.timed_out.extend(timed_out);
        let names: Vec<&str> = targets.iter().map(|target| &**target).collect();
        let infos = intake.broker().describe_topics(&names, TIMEOUT).await.ok()?;
        let present = names.iter().zip(&infos).filter(|(_, info)| info.is_ok());
        let present: Vec<&str> = present.map(|(name, _)| *name).collect();
        let configs = if present.is_empty() {
            Vec::new()
        } else {
            intake.broker().topic_configs(&present, TIMEOUT).await.ok()?
        };
        let (mut configs, sizes_are_exact) = (configs.into_iter(), !intake.settings().compresses);
        let all = names.iter().zip(infos).map(|(&name, info)| match info.map_err(|it| it.kind) {
            Ok(info) => {
                let config = configs.next().flatten().unwrap_or_default();
                Some(self.metadata(name, &info, &config, sizes_are_exact))
            }
            Err(ErrorKind::Missing) => {
                self.timed_out.remove(name);
                Some(TopicMetadata::Missing)
            }
            Err(ErrorKind::TopicDenied) => Some(TopicMetadata::Denied),
            Err(_) => None,
        });
        Some(all.collect())
    }

    /// `config` is empty if the ACLs hide it. Faults are then found by writing instead.
    fn metadata(
        &mut self,
        name: &str,
        info: &TopicInfo,
        config: &BTreeMap<String, String>,
        sizes_are_exact: bool,
    ) -> TopicMetadata {
        if info.partitions.iter().all(|it| it.in_sync >= it.replicas) {
            self.timed_out.remove(name);
        }
        if !info.may_write {
            return TopicMetadata::Denied;
        }
        let number = |key: &str| config.get(key).and_then(|value| value.parse::<usize>().ok());
        // Each write under the minimum stalls the other targets, so one that failed counts as proof.
        let assumed = if self.timed_out.contains(name) { usize::MAX } else { 1 };
        let least_in_sync = number("min.insync.replicas").unwrap_or(assumed);
        let writable =
            |it: &PartitionInfo| it.has_leader && it.in_sync >= least_in_sync.min(it.replicas);
        TopicMetadata::Present {
            writable: info.partitions.iter().map(writable).collect(),
            max_bytes: number("max.message.bytes"),
            sizes_are_exact,
            compacted: config.get("cleanup.policy").is_some_and(|it| it.contains("compact")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_minimum_of_replicas_is_taken_as_all_once_a_write_has_timed_out() {
        let thin = PartitionInfo { has_leader: true, in_sync: 2, replicas: 3 };
        let info = TopicInfo { id: 1, may_read: true, may_write: true, partitions: vec![thin] };
        let writable = |minimum: Option<&str>, target| {
            let config = minimum.map(|it| ("min.insync.replicas".to_owned(), it.to_owned()));
            let mut describer = TargetDescriber { timed_out: ["slow".into()].into() };
            let found = describer.metadata(target, &info, &config.into_iter().collect(), true);
            matches!(found, TopicMetadata::Present { writable, .. } if writable == [true])
        };
        assert!(writable(None, "other") && !writable(None, "slow"));
        assert!(writable(Some("2"), "slow") && !writable(Some("3"), "other"));
    }
}
