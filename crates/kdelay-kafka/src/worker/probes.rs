//! The engine's questions to the cluster: how far the intake reaches, and how targets are.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kdelay_engine::TopicMetadata;
use kdelay_slotlog::IntakeOffset;

use crate::client::{PartitionInfo, TopicError, TopicInfo};
use crate::intake::Intake;

const TIMEOUT: Duration = Duration::from_secs(2);

/// Leaves out partitions without a leader, which would fail the one request for all.
pub(super) fn sample(intake: &Intake, partitions: &[i32]) -> Vec<Option<IntakeOffset>> {
    let leaderless = intake.leaderless.lock().clone();
    let led: Vec<i32> = partitions.iter().copied().filter(|it| !leaderless.contains(it)).collect();
    let ask = || intake.cluster().ends(&intake.topics.intake, &led, TIMEOUT).ok();
    let ends = (!led.is_empty()).then(ask).flatten().unwrap_or_default();
    let ends: HashMap<i32, u64> = led.into_iter().zip(ends).collect();
    partitions.iter().map(|partition| ends.get(partition).copied().map(IntakeOffset)).collect()
}

pub(super) fn describe(intake: &Intake, targets: &[Arc<str>]) -> Option<Vec<Option<TopicMetadata>>> {
    let names: Vec<&str> = targets.iter().map(|target| &**target).collect();
    let infos = intake.cluster().describe_topics(&names, TIMEOUT).ok()?;
    let present = names.iter().zip(&infos).filter(|(_, info)| info.is_ok()).map(|(name, _)| *name);
    let present: Vec<&str> = present.collect();
    let configs = if present.is_empty() || intake.settings().embedded {
        Vec::new()
    } else {
        intake.cluster().topic_configs(&present, TIMEOUT).ok()?
    };
    let mut configs = configs.into_iter();
    let sizes_are_exact = !intake.settings().connection.compresses();
    let mut timed_out = intake.timed_out.lock();
    let facts = names.iter().zip(infos).map(|(&name, info)| match info {
        Ok(info) => {
            if info.partitions.iter().all(|it| it.in_sync >= it.replicas) {
                timed_out.remove(name);
            }
            let config = configs.next().flatten().unwrap_or_default();
            Some(facts(&info, &config, timed_out.contains(name), sizes_are_exact))
        }
        Err(TopicError::Missing) => {
            timed_out.remove(name);
            Some(TopicMetadata::Missing)
        }
        Err(TopicError::Denied) => Some(TopicMetadata::Denied),
        Err(TopicError::Other(_)) => None,
    });
    Some(facts.collect())
}

/// `config` is empty if the ACLs hide it. Faults are then found by trial instead.
fn facts(
    info: &TopicInfo,
    config: &HashMap<String, String>,
    timed_out: bool,
    sizes_are_exact: bool,
) -> TopicMetadata {
    if !info.may_write {
        return TopicMetadata::Denied;
    }
    let number = |key: &str| config.get(key).and_then(|value| value.parse::<usize>().ok());
    // Every trial under the minimum stalls the others, so one that has failed counts as proof.
    let assumed = if timed_out { usize::MAX } else { 1 };
    let least_in_sync = number("min.insync.replicas").unwrap_or(assumed);
    let writable =
        |it: &PartitionInfo| it.has_leader && it.in_sync >= least_in_sync.min(it.replicas);
    TopicMetadata::Present {
        writable: info.partitions.iter().map(writable).collect(),
        max_bytes: number("max.message.bytes"),
        sizes_are_exact,
        compacted: config.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_minimum_of_replicas_is_taken_as_all_once_a_write_has_timed_out() {
        let thin = PartitionInfo { has_leader: true, in_sync: 2, replicas: 3 };
        let info = TopicInfo { id: 1, may_read: true, may_write: true, partitions: vec![thin] };
        let writable = |minimum: Option<&str>, timed_out| {
            let config = minimum.map(|it| ("min.insync.replicas".to_owned(), it.to_owned()));
            let facts = facts(&info, &config.into_iter().collect(), timed_out, true);
            matches!(facts, TopicMetadata::Present { writable, .. } if writable == [true])
        };
        assert!(writable(None, false) && !writable(None, true));
        assert!(writable(Some("2"), true) && !writable(Some("3"), false));
    }
}
