//! Checks one intake's topics, consumer group and targets.

use std::collections::BTreeSet;

use kdelay_kafka::client::{Cluster, RDKafkaErrorCode};
use kdelay_kafka::topics::{self, Commands};
use kdelay_node::{ErrorKind, Stability, Topics};

use super::requirements;
use super::result::CheckResult;
use crate::commands::intake::CONNECT_TIMEOUT as TIMEOUT;
use crate::config::{IntakeSettings, Settings};

pub(super) struct Checks<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) settings: &'a Settings,
    pub(super) intake: &'a IntakeSettings,
    pub(super) commands: &'a Commands,
}

impl Checks<'_> {
    pub(super) fn topics(&self) -> Vec<CheckResult> {
        let IntakeSettings { topics, rules, options } = self.intake;
        let (settings, replicas) =
            topics::inspect(self.cluster, topics, options.partitions, rules.dialect, self.commands);
        let if_none = format!("{} and its four companions have safe settings", topics.intake);
        let mut results = CheckResult::each("topics", settings, if_none);
        if let Some(replicas) = replicas {
            let if_none = format!("{} and its companions would outlast a broker", topics.intake);
            results.extend(CheckResult::each("replication", replicas, if_none));
        }
        results
    }

    pub(super) fn group(&self) -> CheckResult {
        let Topics { intake, group, .. } = &self.intake.topics;
        match self.cluster.committed(group, intake, &[0], Stability::Any, TIMEOUT) {
            Err(error) if error.code == RDKafkaErrorCode::GroupAuthorizationFailed => {
                let problem = format!("{group} is denied by the broker's ACLs");
                let remedy = requirements::allow_group(self.commands, group);
                CheckResult::error("group", problem).remedy(remedy)
            }
            Err(error) if error.is_retriable() => CheckResult::error("group", error.detail),
            // Any other error is the topic's, and is reported with it.
            _ => CheckResult::ok(
                "group",
                format!("{group} may be described; only a join proves Read"),
            ),
        }
    }

    /// Checks the given targets, and those that the settings name.
    pub(super) fn targets(&self, given: &[String]) -> Vec<CheckResult> {
        let rules = &self.intake.rules;
        let limited = self.settings.rate_limits.keys().filter(|it| rules.check_target(it).is_ok());
        let listed = rules.allowed_targets.iter().filter(|pattern| !pattern.contains('*'));
        let all = given.iter().chain(&rules.default_target).chain(limited).chain(listed);
        let check = |target: &String| self.target(target).unwrap_or_else(|result| result);
        all.collect::<BTreeSet<_>>().into_iter().map(check).collect()
    }

    fn target(&self, target: &str) -> Result<CheckResult, CheckResult> {
        let error = |problem| CheckResult::error("target", problem);
        let denied = || {
            let problem = format!("{target} is denied, wholly or in part, by the broker's ACLs");
            error(problem).remedy(requirements::allow_target(self.commands, target))
        };
        self.intake.rules.check_target(target).map_err(|refusal| error(refusal.detail))?;
        let found = self.cluster.describe_topics(&[target], TIMEOUT);
        let info = match found.map_err(|failure| error(failure.detail))?.remove(0) {
            Ok(info) => info,
            Err(why) if why.kind == ErrorKind::TopicDenied => return Err(denied()),
            Err(why) if why.kind == ErrorKind::Missing => {
                let problem = format!("{target} does not exist, and kdelay never creates a target");
                return Err(error(problem).remedy(self.commands.on_topic("--create", target)));
            }
            Err(other) => return Err(error(format!("{target}: {other}"))),
        };
        let settings = self.cluster.topic_configs(&[target], TIMEOUT);
        let settings = settings.map_err(|failure| error(failure.detail))?.remove(0);
        let settings = settings.filter(|_| info.may_write).ok_or_else(denied)?;
        let needed = settings.get("min.insync.replicas").and_then(|count| count.parse().ok());
        let unhealthy = (info.partitions.iter())
            .position(|it| !it.has_leader || it.in_sync < needed.unwrap_or(1).min(it.replicas));
        let Some(partition) = unhealthy else {
            return Ok(CheckResult::ok("target", format!("{target} exists and may be written")));
        };
        let problem =
            format!("partition {partition} of {target} lacks a leader or in-sync replicas");
        Err(error(problem).remedy(self.commands.on_topic("--describe", target)))
    }
}
