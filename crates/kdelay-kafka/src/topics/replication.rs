//! Judges whether the topics would survive the loss of a broker.
//!
//! Invariant: its findings are warnings, since a single broker is a fair choice for a trial.

use super::finding::Finding;
use super::metadata::{IntakeMetadata, MIN_IN_SYNC, Role};
use super::plan::{SAFE_IN_SYNC, SAFE_REPLICAS};

pub(super) fn findings(found: &IntakeMetadata<'_>) -> Vec<Finding> {
    let mut findings: Vec<_> = Role::ALL.iter().filter_map(|&role| judge(found, role)).collect();
    // One warning serves for all the topics, which have the same cause and the same cure.
    if let Some(replicas @ ..SAFE_REPLICAS) = found.replicas(Role::State)
        && replicas >= found.brokers
    {
        let problem = format!(
            "{} has replication factor {replicas}, all that this cluster can give, and holds the \
             only durable copy of each pending message",
            found.topics.state
        );
        let remedy = format!("# for production, use {SAFE_REPLICAS} brokers or more");
        findings.push(Finding::warning(problem, remedy));
    }
    findings
}

fn judge(found: &IntakeMetadata<'_>, role: Role) -> Option<Finding> {
    let (name, replicas) = (role.name(found.topics), found.replicas(role)?);
    let possible = found.brokers.min(SAFE_REPLICAS);
    let (problem, remedy) = if replicas < possible {
        let problem = format!(
            "{name} has replication factor {replicas} on {} brokers, so a broker's failure could \
             lose records or stop the service",
            found.brokers
        );
        (problem, found.commands.replicate(name, possible))
    } else {
        let in_sync = found.number(role, MIN_IN_SYNC)?;
        // With two replicas, demanding both would make every restart of a broker an outage.
        if replicas < SAFE_REPLICAS || in_sync >= SAFE_IN_SYNC {
            return None;
        }
        let problem = format!(
            "{name} has {MIN_IN_SYNC}={in_sync}, so an acknowledged record may be on one broker only"
        );
        (problem, found.set_command(role, MIN_IN_SYNC, &SAFE_IN_SYNC.to_string()))
    };
    Some(Finding::warning(problem, remedy))
}
