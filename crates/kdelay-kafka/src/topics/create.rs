//! Creates one topic, with as much of its plan as the cluster allows.
//!
//! Invariant: no remedy repeats a request that the cluster has just refused for its content.

use super::finding::needs_operator;
use super::metadata::{IntakeMetadata, Role, TIMEOUT};
use super::plan::{SAFE_REPLICAS, TopicPlan, create_command};
use crate::client::{Cluster, Error, RDKafkaErrorCode, Result};

/// Returns the names of the settings that the cluster refused or capped.
pub(super) fn create(
    cluster: &Cluster,
    found: &IntakeMetadata<'_>,
    role: Role,
    intake_partitions: u32,
) -> Result<Vec<&'static str>> {
    use RDKafkaErrorCode::{
        InvalidConfig, InvalidReplicationFactor, InvalidRequest, PolicyViolation,
    };
    let name = role.name(found.topics);
    let wanted = found.replicas(Role::Intake).unwrap_or(0).max(SAFE_REPLICAS);
    let available = wanted.min(found.brokers);
    // A broker that is down for now is not counted, yet may be given a replica.
    let mut replica_choices = vec![Some(wanted), Some(available), None];
    replica_choices.dedup();

    let mut refusal = Error::from(InvalidReplicationFactor);
    for replicas in replica_choices {
        let plan = TopicPlan::new(found, role, intake_partitions, replicas);
        let (attempts, partitions) = (plan.attempts(), plan.partitions);
        for settings in &attempts {
            let pairs: Vec<_> = settings.iter().map(|(key, value)| (*key, &value[..])).collect();
            refusal = match cluster.create_topic(name, partitions, replicas, &pairs, TIMEOUT) {
                Ok(()) => {
                    let left_out = attempts[0].iter().filter(|it| !settings.contains(it));
                    let refused: Vec<_> = left_out.map(|&(key, _)| key).collect();
                    let listed = (!refused.is_empty()).then(|| refused.join(","));
                    tracing::info!(
                        topic = name,
                        partitions,
                        replicas,
                        refused = listed,
                        "created a topic"
                    );
                    return Ok(refused);
                }
                Err(error) => error,
            };
            match refusal.code {
                InvalidReplicationFactor => break,
                PolicyViolation | InvalidConfig | InvalidRequest => {}
                _ => return Err(needs_operator(refusal, create_command(found, role, partitions))),
            }
        }
    }
    let remedy = "# kdelay asked for the least that keeps messages safe; ask whoever runs the \
                  cluster to allow it";
    Err(needs_operator(refusal, remedy.into()))
}
