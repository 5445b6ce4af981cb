//! What to ask for when a topic is created, and what to settle for when the cluster refuses.
//!
//! Invariant: a setting that keeps messages safe is left out only where the cluster's default is
//! known to be the same.

use kdelay_node::Topics;

use super::commands::Commands;
use super::metadata::{
    HOSTED_MAX_BYTES, IntakeMetadata, KAFKA_DEFAULT_MAX_BYTES, MAX_BYTES, MIB, MIN_IN_SYNC, Role,
    UNCLEAN_ELECTIONS,
};

pub(super) const DEFAULT_PARTITIONS: u32 = 4;
/// Each partition that a transaction writes to costs it a request and a marker.
const MOST_EVENTS_PARTITIONS: u32 = 4;
/// With these, one broker may be lost, and no acknowledged record or availability with it.
pub(super) const SAFE_REPLICAS: u16 = 3;
pub(super) const SAFE_IN_SYNC: i64 = 2;
/// Trimming frees only whole segments, and never the newest.
const SEGMENT_BYTES: i64 = 16 * MIB;

pub(super) type TopicConfigs = Vec<(&'static str, String)>;

struct Setting {
    key: &'static str,
    /// The best first. `None` leaves it to the cluster.
    choices: Vec<Option<String>>,
    /// For a printed command, which has one try: a value that hosted clusters take too.
    printed: Option<String>,
}

impl Setting {
    fn required(key: &'static str, value: impl ToString) -> Self {
        let value = Some(value.to_string());
        Self { key, choices: vec![value.clone()], printed: value }
    }

    fn optional(key: &'static str, value: impl ToString) -> Self {
        let value = Some(value.to_string());
        Self { key, choices: vec![value.clone(), None], printed: value }
    }

    /// An optional one that some hosted cluster is known to refuse.
    fn unprinted(key: &'static str, value: impl ToString) -> Self {
        Self { printed: None, ..Self::optional(key, value) }
    }
}

pub(super) struct TopicPlan {
    pub(super) partitions: u32,
    /// The most important first.
    settings: Vec<Setting>,
}

impl TopicPlan {
    /// Every setting that matters is asked for, since the cluster's defaults may be anything.
    /// `replicas` is `None` for the cluster's default.
    pub(super) fn new(
        found: &IntakeMetadata<'_>,
        role: Role,
        new_intake_partitions: u32,
        replicas: Option<u16>,
    ) -> Self {
        let mut settings = vec![Setting::required("cleanup.policy", "delete")];
        if matches!(role, Role::State | Role::Ids | Role::Dead | Role::Done) {
            settings.extend(["retention.ms", "retention.bytes"].map(|key| {
                // The intake is the only evidence of the defaults. The result is checked anyway.
                match role == Role::Dead || found.number(Role::Intake, key) == Some(-1) {
                    true => Setting::optional(key, -1),
                    false => Setting::required(key, -1),
                }
            }));
        }
        settings.push(match role {
            Role::Intake => Setting::optional("message.timestamp.type", "LogAppendTime"),
            Role::Dead => dead_letter_size(found),
            _ => Setting::optional(MAX_BYTES, KAFKA_DEFAULT_MAX_BYTES),
        });
        if let Some(replicas @ SAFE_REPLICAS..) = replicas {
            let like_intake = found.number(Role::Intake, MIN_IN_SYNC).unwrap_or(0);
            let in_sync = like_intake.clamp(SAFE_IN_SYNC, replicas.into());
            settings.push(Setting::unprinted(MIN_IN_SYNC, in_sync));
        }
        if matches!(role, Role::Intake | Role::State | Role::Ids | Role::Done) {
            settings.push(Setting::unprinted(UNCLEAN_ELECTIONS, false));
        }
        if role == Role::State {
            // The acknowledgements of frames then tell the brokers' time.
            settings.push(Setting::optional("message.timestamp.type", "LogAppendTime"));
        }
        if matches!(role, Role::State | Role::Ids) {
            settings.push(Setting::unprinted("segment.bytes", SEGMENT_BYTES));
        }
        let like_intake = found.partitions(Role::Intake).unwrap_or(new_intake_partitions);
        let partitions = match role {
            Role::Ids | Role::Dead | Role::Done => 1,
            Role::Events => like_intake.min(MOST_EVENTS_PARTITIONS),
            Role::Intake | Role::State => like_intake,
        };
        Self { partitions, settings }
    }

    /// Every combination of choices, the best first. A refusal need not say which setting it is
    /// about, but the first combination that is accepted has all that the cluster allows.
    pub(super) fn attempts(&self) -> Vec<TopicConfigs> {
        self.settings.iter().fold(vec![TopicConfigs::new()], |attempts, setting| {
            let extended = attempts.iter().flat_map(|attempt| {
                setting.choices.iter().map(|choice| {
                    let chosen = choice.clone().map(|value| (setting.key, value));
                    attempt.iter().cloned().chain(chosen).collect()
                })
            });
            extended.collect()
        })
    }

    fn printed(&self) -> TopicConfigs {
        self.settings.iter().filter_map(|it| Some((it.key, it.printed.clone()?))).collect()
    }
}

pub(super) fn create_command(
    found: &IntakeMetadata<'_>,
    role: Role,
    new_intake_partitions: u32,
) -> String {
    let plan = TopicPlan::new(found, role, new_intake_partitions, None);
    let create = found.commands.create(role.name(found.topics), plan.partitions, &plan.printed());
    format!("{create} --replication-factor {}", found.brokers.min(SAFE_REPLICAS))
}

fn dead_letter_size(found: &IntakeMetadata<'_>) -> Setting {
    let intake = found.intake_max_bytes();
    // The intake's limit applies to compressed batches, so a request may be far larger.
    let ample = intake.saturating_mul(8).min(64 * MIB).max(found.dead_min_bytes());
    let portable = found.dead_portable_bytes();
    let mut sizes = vec![ample, portable, found.dead_min_bytes(), intake];
    sizes.extend(Some(HOSTED_MAX_BYTES).filter(|&cap| cap < ample));
    sizes.sort_unstable();
    sizes.dedup();
    let choices = sizes.iter().rev().map(|size| Some(size.to_string())).chain([None]).collect();
    Setting { key: MAX_BYTES, choices, printed: Some(portable.to_string()) }
}

/// For each topic, the commands that create it and allow it on an empty cluster, hosted or not.
/// `partitions` is the intake's.
pub fn requirements(
    topics: &Topics,
    partitions: Option<u32>,
    commands: &Commands,
) -> (Vec<String>, Vec<String>) {
    let empty = IntakeMetadata::empty(topics, commands.clone());
    let for_topic = |role: Role| {
        let plan = TopicPlan::new(&empty, role, partitions.unwrap_or(DEFAULT_PARTITIONS), None);
        let (topic, mut settings) = (role.name(topics), plan.printed());
        // The dead-letter topic is sized by this, and the cluster's own default is not known here.
        if role == Role::Intake {
            settings.push((MAX_BYTES, empty.intake_max_bytes().to_string()));
        }
        let create = commands.create(topic, plan.partitions, &settings);
        (create, commands.allow(role.operations(), "topic", topic))
    };
    Role::ALL.into_iter().chain([Role::Done]).map(for_topic).unzip()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::TopicInfo;

    /// The least that the state topic would be created with, beside an intake with these settings.
    fn last_resort(intake: &[(&str, &str)]) -> Vec<&'static str> {
        let topics = Topics::of("delay");
        let info = TopicInfo { id: 1, may_read: true, may_write: true, partitions: Vec::new() };
        let settings = intake.iter().map(|&(key, value)| (key.to_owned(), value.to_owned()));
        let mut found = IntakeMetadata::empty(&topics, Commands::new("", ""));
        found.described[0].info = Ok(info);
        found.described[0].settings = Some(settings.collect());
        let least = TopicPlan::new(&found, Role::State, 1, Some(3)).attempts().pop().unwrap();
        least.into_iter().map(|(key, _)| key).collect()
    }

    #[test]
    fn unlimited_retention_is_left_to_the_cluster_only_where_it_seems_to_be_the_default() {
        assert_eq!(last_resort(&[]), ["cleanup.policy", "retention.ms", "retention.bytes"]);
        let usual = [("retention.ms", "604800000"), ("retention.bytes", "-1")];
        assert_eq!(last_resort(&usual), ["cleanup.policy", "retention.ms"]);
    }
}
