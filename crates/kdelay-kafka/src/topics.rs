//! The topics of one intake: their creation and their checks.
//!
//! Invariant: `prepare` succeeds only if no setting of a topic could lose a message.

mod commands;
mod create;
mod finding;
mod metadata;
mod plan;
mod replication;
mod rules;

use std::time::{Duration, Instant};

use kdelay_node::{ErrorKind, Layout, Topics};
use kdelay_protocol::Dialect;

pub use self::commands::{Commands, SOME_PRINCIPAL};
use self::create::create;
pub use self::finding::{Finding, Severity};
use self::finding::{needs_operator, refusal};
use self::metadata::{IntakeMetadata, Role, TIMEOUT};
use self::plan::DEFAULT_PARTITIONS;
pub use self::plan::requirements;
use crate::client::{Cluster, Error, RDKafkaErrorCode, Result};

const POLL_PAUSE: Duration = Duration::from_millis(50);

/// Creates the topics that are missing and checks them all. Instances may do this at the same time.
/// `partitions` is for a new intake only.
pub fn prepare(
    cluster: &Cluster,
    topics: &Topics,
    partitions: Option<u32>,
    dialect: Dialect,
) -> Result<Layout> {
    // The intake comes first, since the others are sized by it, whoever created it.
    let (mut found, mut refused) = (IntakeMetadata::fetch(cluster, topics)?, Vec::new());
    for roles in [&Role::ALL[..1], &Role::ALL[1..]] {
        let missing: Vec<_> =
            roles.iter().copied().filter(|&role| found.is_missing(role)).collect();
        for &role in &missing {
            let keys = create(cluster, &found, role, partitions.unwrap_or(DEFAULT_PARTITIONS))?;
            refused.extend(keys.into_iter().map(|key| (role, key)));
        }
        // A topic that another instance has just created may not have reached every broker either.
        if !missing.is_empty() || !roles.iter().all(|&role| found.is_ready(role)) {
            found = wait_until_ready(cluster, topics, roles, &missing)?;
        }
        found.refused.clone_from(&refused);
        refuse_errors(rules::findings(&found, &Role::ALL[..1], dialect))?;
    }

    let findings = rules::findings(&found, &Role::ALL, dialect);
    refuse_errors(findings.clone())?;
    let layout = found.layout()?;
    if found.partitions(Role::State) < Some(layout.partitions) {
        grow_state(cluster, topics, layout.partitions)?;
    }
    let warnings = findings.into_iter().chain(rules::partition_mismatch(&found, partitions));
    for Finding { problem, remedy, .. } in warnings.chain(replication::findings(&found)) {
        tracing::warn!(%remedy, "{problem}");
    }
    Ok(layout)
}

/// Creates the dead-letter and events topics again if they are gone, which loses no pending message.
/// Returns the former's size limit.
pub(crate) fn recreate_outputs(cluster: &Cluster, topics: &Topics) -> Result<usize> {
    let (roles, mut found) = ([Role::Dead, Role::Events], IntakeMetadata::fetch(cluster, topics)?);
    let missing: Vec<_> = roles.into_iter().filter(|&role| found.is_missing(role)).collect();
    for &role in &missing {
        tracing::warn!("{} has been deleted; creating it again", role.name(topics));
        create(cluster, &found, role, DEFAULT_PARTITIONS)?;
    }
    if !missing.is_empty() {
        found = wait_until_ready(cluster, topics, &roles, &missing)?;
    }
    Ok(found.layout()?.dead_max_bytes)
}

/// Creates the topic that records what has been resent and imported, unless it is there.
pub fn prepare_done(cluster: &Cluster, topics: &Topics) -> Result<()> {
    let (name, commands) = (&topics.done, Commands::new(cluster.brokers(), SOME_PRINCIPAL));
    let refuse = |problem: &str, remedy| {
        Err(refusal(&[Finding::error(format!("{name} {problem}"), remedy)]))
    };
    let (deadline, mut has_created) = (Instant::now() + TIMEOUT, false);
    loop {
        match cluster.describe_topics(&[name], TIMEOUT)?.remove(0) {
            Ok(info) if info.may_read && info.may_write => {
                if info.partitions.first().is_some_and(|it| it.has_leader) {
                    break;
                }
            }
            Err(error) if error.kind == ErrorKind::Missing && !has_created => {
                create(cluster, &IntakeMetadata::fetch(cluster, topics)?, Role::Done, 1)?;
                has_created = true;
            }
            Err(error) if error.kind != ErrorKind::TopicDenied => {}
            _ => {
                let allow = commands.allow(Role::Done.operations(), "topic", name);
                return refuse(
                    "records what has been resent or imported, and the ACLs deny it",
                    allow,
                );
            }
        }
        if Instant::now() >= deadline {
            return Err(not_ready(name));
        }
        std::thread::sleep(POLL_PAUSE);
    }
    let settings = cluster.topic_configs(&[name], TIMEOUT)?.remove(0).unwrap_or_default();
    for (key, wanted) in
        [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")]
    {
        if let Some(value) = settings.get(key).filter(|&value| value != wanted) {
            let problem = format!("has {key}={value}, so what it forgets could be sent twice");
            return refuse(&problem, commands.set(name, key, wanted));
        }
    }
    Ok(())
}

/// Warns if the brokers keep trimmed records on their disks for longer than `erase_after`.
pub fn check_erasure(
    cluster: &Cluster,
    topics: &Topics,
    erase_after: Duration,
) -> Result<Option<Finding>> {
    let (name, most_ms) = (&topics.state, erase_after.as_millis() / 2);
    let settings = cluster.topic_configs(&[name], TIMEOUT)?.remove(0).unwrap_or_default();
    let found = settings.get("segment.ms").and_then(|value| value.parse::<u128>().ok());
    Ok(found.filter(|&found| found > most_ms).map(|found| {
        let problem = format!(
            "{name} has segment.ms={found}, so what --erase-after trims can stay on the brokers' \
             disks for that long, although no client can read it"
        );
        let commands = Commands::new(cluster.brokers(), SOME_PRINCIPAL);
        Finding::warning(problem, commands.set(name, "segment.ms", &(most_ms / 2).to_string()))
    }))
}

/// The checks of `prepare`, changing nothing: those of the settings, and those of the replicas if
/// there is a state topic to judge. What `prepare` would fix by itself is a warning.
pub fn inspect(
    cluster: &Cluster,
    topics: &Topics,
    partitions: Option<u32>,
    dialect: Dialect,
    commands: &Commands,
) -> (Vec<Finding>, Option<Vec<Finding>>) {
    let found = match IntakeMetadata::fetch(cluster, topics) {
        Ok(found) => IntakeMetadata { commands: commands.clone(), ..found },
        Err(error) => {
            let remedy = commands.on_topic("--describe", &topics.intake);
            return (vec![Finding::error(error.detail, remedy)], None);
        }
    };
    let mut findings = rules::findings(&found, &Role::ALL, dialect);
    findings.extend(rules::state_shortfall(&found));
    findings.extend(rules::partition_mismatch(&found, partitions));
    (findings, found.replicas(Role::State).map(|_| replication::findings(&found)))
}

/// Gives the state topic at least this many partitions, and waits for the new ones' leaders.
pub(crate) fn grow_state(cluster: &Cluster, topics: &Topics, partitions: u32) -> Result<()> {
    let deadline = Instant::now() + TIMEOUT;
    let mut before = None;
    loop {
        let state = cluster.describe_topics(&[&topics.state], TIMEOUT)?.remove(0);
        let known = state.map(|state| state.partitions).unwrap_or_default();
        let first_new = *before.get_or_insert(known.len());
        if known.len() >= partitions as usize {
            if known.iter().skip(first_new).all(|partition| partition.has_leader) {
                return Ok(());
            }
        } else if let Err(error) = cluster.grow_topic(&topics.state, partitions, TIMEOUT) {
            let remedy =
                Commands::new(cluster.brokers(), SOME_PRINCIPAL).grow(&topics.state, partitions);
            return Err(needs_operator(error, remedy));
        }
        if Instant::now() >= deadline {
            return Err(not_ready(&topics.state));
        }
        std::thread::sleep(POLL_PAUSE);
    }
}

/// Waits for new topics to have leaders. An old topic without one is an outage, which the service
/// rides out, so that gets only a moment.
fn wait_until_ready<'a>(
    cluster: &'a Cluster,
    topics: &'a Topics,
    roles: &[Role],
    created: &[Role],
) -> Result<IntakeMetadata<'a>> {
    let started = Instant::now();
    loop {
        let found = IntakeMetadata::fetch(cluster, topics)?;
        let awaited = if started.elapsed() < Duration::from_secs(2) { roles } else { created };
        let Some(&late) = awaited.iter().find(|&&role| !found.is_ready(role)) else {
            return Ok(found);
        };
        if started.elapsed() >= TIMEOUT {
            // Settings that stay unreadable are a matter of ACLs, which the findings explain.
            let has_leaders = found.has_leaders(late);
            return if has_leaders { Ok(found) } else { Err(not_ready(late.name(topics))) };
        }
        std::thread::sleep(POLL_PAUSE);
    }
}

fn refuse_errors(mut findings: Vec<Finding>) -> Result<()> {
    findings.retain(|finding| finding.severity == Severity::Error);
    if findings.is_empty() { Ok(()) } else { Err(refusal(&findings)) }
}

fn not_ready(topic: &str) -> Error {
    let detail = format!("the new partitions of {topic} have no leaders after {TIMEOUT:?}");
    Error::new(RDKafkaErrorCode::LeaderNotAvailable, detail)
}
