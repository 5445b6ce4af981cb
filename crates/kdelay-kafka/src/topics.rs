//! The topics of one intake: their names, their creation and their checks.
//!
//! Invariant: `prepare` succeeds only if no setting of a topic could lose a message.

mod commands;
mod create;
mod plan;
mod replication;
mod rules;

use std::fmt;
use std::time::{Duration, Instant};

use kdelay_node::DEAD_LETTER_ROOM;
pub use kdelay_node::{Layout, Topics};
use kdelay_protocol::{Dialect, MAX_TOPIC_BYTES, checked_topic};

pub use self::commands::{Commands, SOME_PRINCIPAL};
use self::create::create;
pub use self::plan::{Requirement, requirements};
use self::rules::{Observed, Role, Survey};
use crate::client::{self, Cluster, RDKafkaErrorCode, TopicError};

const DEFAULT_PARTITIONS: u32 = 4;
/// With these, one broker may be lost, and no acknowledged record or availability with it.
const SAFE_REPLICAS: u16 = 3;
const SAFE_IN_SYNC: i64 = 2;
const TIMEOUT: Duration = Duration::from_secs(30);
const POLL_PAUSE: Duration = Duration::from_millis(50);

/// Refuses an intake whose name, with the longest suffix, is no topic name.
fn check_name(intake: &str) -> Result<(), Finding> {
    let longest = MAX_TOPIC_BYTES - ".events".len();
    let problem = match checked_topic(intake) {
        Err(error) => error.to_string(),
        Ok(_) if intake.len() > longest => format!(
            "the intake's name has {} characters, and only {longest} leave room for the suffixes of its other topics",
            intake.len()
        ),
        Ok(_) => return Ok(()),
    };
    Err(Finding { severity: Severity::Error, problem, remedy: "kdelay serve --intake NAME".into() })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Warning,
    /// Stops the start.
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub problem: String,
    /// A command that is safe to paste into a shell, or a comment where no command would help.
    pub remedy: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n help: {}", self.problem, self.remedy)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum SetupError {
    /// Someone must act: trying again will not help.
    #[error("{}", .0.iter().map(Finding::to_string).collect::<Vec<_>>().join("\n"))]
    Refused(Vec<Finding>),
    #[error(transparent)]
    Kafka(#[from] client::Error),
}

impl From<Finding> for SetupError {
    fn from(finding: Finding) -> Self {
        Self::Refused(vec![finding])
    }
}

/// Creates the topics that are missing and checks them all. Instances may do this at the same time.
/// `partitions` is for a new intake only.
pub fn prepare(
    cluster: &Cluster,
    topics: &Topics,
    partitions: Option<u32>,
    dialect: Dialect,
) -> Result<Layout, SetupError> {
    check_name(&topics.intake)?;
    // The intake comes first, since the others are sized by it, whoever created it.
    let (mut found, mut refused) = (survey(cluster, topics)?, Vec::new());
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
        refuse_errors(found.findings(&Role::ALL[..1], dialect))?;
    }

    let findings = found.findings(&Role::ALL, dialect);
    refuse_errors(findings.clone())?;
    let layout =
        found.layout().ok_or_else(|| client::Error::from(RDKafkaErrorCode::UnknownTopic))?;
    if found.partitions(Role::State) < Some(layout.partitions) {
        grow_state(cluster, topics, layout.partitions)?;
    }
    let warnings = findings.into_iter().chain(found.partition_mismatch(partitions));
    for Finding { problem, remedy, .. } in warnings.chain(replication::findings(&found)) {
        tracing::warn!(%remedy, "{problem}");
    }
    Ok(layout)
}

/// Creates the dead-letter and events topics again if they are gone, which loses no pending message.
/// Returns the former's size limit.
pub(crate) fn recreate_outputs(cluster: &Cluster, topics: &Topics) -> Result<usize, SetupError> {
    let (roles, mut found) = ([Role::Dead, Role::Events], survey(cluster, topics)?);
    let missing: Vec<_> = roles.into_iter().filter(|&role| found.is_missing(role)).collect();
    for &role in &missing {
        tracing::warn!("{} has been deleted; creating it again", role.name(topics));
        create(cluster, &found, role, DEFAULT_PARTITIONS)?;
    }
    if !missing.is_empty() {
        found = wait_until_ready(cluster, topics, &roles, &missing)?;
    }
    let layout =
        found.layout().ok_or_else(|| client::Error::from(RDKafkaErrorCode::UnknownTopic))?;
    Ok(layout.dead_max_bytes)
}

/// The checks of `prepare`, changing nothing. What `prepare` would mend by itself is a warning.
pub fn inspect(
    cluster: &Cluster,
    topics: &Topics,
    partitions: Option<u32>,
    dialect: Dialect,
    commands: &Commands,
) -> Vec<Finding> {
    if let Err(finding) = check_name(&topics.intake) {
        return vec![finding];
    }
    match survey(cluster, topics) {
        Ok(mut found) => {
            found.commands = commands.clone();
            let mut findings = found.findings(&Role::ALL, dialect);
            findings.extend(found.state_shortfall());
            findings.extend(found.partition_mismatch(partitions));
            findings
        }
        Err(error) => vec![Finding {
            severity: Severity::Error,
            problem: error.detail,
            remedy: commands.on_topic("--describe", &topics.intake),
        }],
    }
}

/// The warnings of `prepare` about replicas, for the topics that exist. `None` without a state topic
/// to judge, which `inspect` explains.
pub fn inspect_replication(
    cluster: &Cluster,
    topics: &Topics,
    commands: &Commands,
) -> Option<Vec<Finding>> {
    let mut found = survey(cluster, topics).ok()?;
    found.commands = commands.clone();
    found.replicas(Role::State).map(|_| replication::findings(&found))
}

/// Gives the state topic at least this many partitions, and waits for the new ones' leaders.
pub(crate) fn grow_state(
    cluster: &Cluster,
    topics: &Topics,
    partitions: u32,
) -> Result<(), SetupError> {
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

fn survey<'a>(cluster: &'a Cluster, topics: &'a Topics) -> client::Result<Survey<'a>> {
    let names = Role::ALL.map(|role| role.name(topics));
    let mut infos = cluster.describe_topics(&names, TIMEOUT)?.into_iter();
    let mut settings = cluster.topic_configs(&names, TIMEOUT)?.into_iter();
    let observed = Role::ALL.map(|_| Observed {
        info: infos.next().unwrap_or(Err(TopicError::Missing)),
        settings: settings.next().flatten(),
    });
    let mut found = Survey::new(topics, Commands::new(cluster.brokers(), SOME_PRINCIPAL), observed);
    found.brokers = cluster.broker_count(TIMEOUT)?.try_into().unwrap_or(u16::MAX).max(1);
    Ok(found)
}

/// Waits for new topics to have leaders. An old topic without one is an outage, which the service
/// rides out, so that gets only a moment.
fn wait_until_ready<'a>(
    cluster: &'a Cluster,
    topics: &'a Topics,
    roles: &[Role],
    created: &[Role],
) -> Result<Survey<'a>, SetupError> {
    let started = Instant::now();
    loop {
        let found = survey(cluster, topics)?;
        let awaited = if started.elapsed() < Duration::from_secs(2) { roles } else { created };
        let Some(&late) = awaited.iter().find(|&&role| !found.is_ready(role)) else {
            return Ok(found);
        };
        if started.elapsed() >= TIMEOUT {
            // Settings that stay unreadable are a matter of ACLs, which the findings explain.
            return if found.has_leaders(late) {
                Ok(found)
            } else {
                Err(not_ready(late.name(topics)))
            };
        }
        std::thread::sleep(POLL_PAUSE);
    }
}

fn refuse_errors(mut findings: Vec<Finding>) -> Result<(), SetupError> {
    findings.retain(|finding| finding.severity == Severity::Error);
    if findings.is_empty() { Ok(()) } else { Err(SetupError::Refused(findings)) }
}

fn needs_operator(error: client::Error, remedy: String) -> SetupError {
    if error.is_passing() {
        return error.into();
    }
    Finding { severity: Severity::Error, problem: error.detail, remedy }.into()
}

fn not_ready(topic: &str) -> SetupError {
    let detail = format!("the new partitions of {topic} have no leaders after {TIMEOUT:?}");
    client::Error::new(RDKafkaErrorCode::LeaderNotAvailable, detail).into()
}
