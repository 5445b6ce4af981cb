//! Kafka's own commands for all that the service needs, to hand to whoever runs the cluster.
//!
//! Invariant: whatever came from a user is one shell word.

use kdelay_kafka::IntakeSettings;
use kdelay_kafka::topics::{self, Requirement, Topics};

const DELIVER: &[&str] = &["Write", "DescribeConfigs"];

pub(super) struct Remedies {
    brokers: String,
    principal: String,
}

impl Remedies {
    pub(super) fn new(brokers: &str, principal: &str) -> Self {
        Self { brokers: quoted(brokers), principal: quoted(principal) }
    }

    pub(super) fn all(&self, intake: &IntakeSettings, targets: &[String]) -> Vec<String> {
        let names = Topics::of(&intake.topic);
        let topics = topics::requirements(&names, intake.partitions);
        let mut commands = vec![format!("# The topics of the intake {}", intake.topic)];
        for Requirement { topic, partitions, settings, .. } in &topics {
            let settings: String =
                settings.iter().map(|(key, value)| format!(" --config {key}={value}")).collect();
            let create = self.topics("--create --if-not-exists", topic);
            commands.push(format!("{create} --partitions {partitions}{settings}"));
        }
        commands.push("# Its ACLs, if the cluster has them on".to_owned());
        commands.extend(topics.iter().map(|it| self.allow(it.operations, "topic", &it.topic)));
        commands.extend([self.allow_group(&names.group), self.allow_transactions(&names.group)]);

        commands.push("# Each of its targets needs Write and DescribeConfigs".to_owned());
        let rules = &intake.rules;
        for pattern in targets.iter().chain(&rules.default_target).chain(&rules.allowed_targets) {
            let command = match pattern.split_once('*') {
                None => self.allow_target(pattern),
                Some(("", "")) => self.allow_target("*"),
                Some((prefix, "")) => prefixed(self.allow_target(prefix)),
                // The nearest ACL would grant more than was asked for.
                Some(_) => format!("# No ACL can say {pattern:?}; name its topics with --target"),
            };
            if !commands.contains(&command) {
                commands.push(command);
            }
        }
        commands
    }

    pub(super) fn allow_group(&self, group: &str) -> String {
        self.allow(&["Read"], "group", group)
    }

    pub(super) fn allow_transactions(&self, group: &str) -> String {
        prefixed(self.allow(&["Write"], "transactional-id", &format!("{group}.")))
    }

    pub(super) fn allow_target(&self, target: &str) -> String {
        self.allow(DELIVER, "topic", target)
    }

    pub(super) fn create_target(&self, target: &str) -> String {
        self.topics("--create", target)
    }

    pub(super) fn describe(&self, topic: &str) -> String {
        self.topics("--describe", topic)
    }

    fn topics(&self, action: &str, topic: &str) -> String {
        format!(
            "kafka-topics --bootstrap-server {} {action} --topic {}",
            self.brokers,
            quoted(topic)
        )
    }

    fn allow(&self, operations: &[&str], kind: &str, name: &str) -> String {
        let Self { brokers, principal } = self;
        let (operations, name) = (operations.join(" --operation "), quoted(name));
        format!(
            "kafka-acls --bootstrap-server {brokers} --add --allow-principal {principal} \
             --operation {operations} --{kind} {name}"
        )
    }
}

fn prefixed(command: String) -> String {
    command + " --resource-pattern-type prefixed"
}

pub(super) fn quoted(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}
