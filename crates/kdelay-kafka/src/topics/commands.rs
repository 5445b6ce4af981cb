//! Kafka's own commands, as remedies.
//!
//! Invariant: whatever came from a user is one shell word.

use super::rules::Plan;

pub(super) struct Commands {
    brokers: String,
}

impl Commands {
    pub(super) fn new(brokers: &str) -> Self {
        Self { brokers: word(brokers) }
    }

    fn on_topic(&self, tool: &str, action: &str, topic: &str) -> String {
        format!("{tool} --bootstrap-server {} {action} --topic {}", self.brokers, word(topic))
    }

    pub(super) fn describe(&self, topic: &str) -> String {
        self.on_topic("kafka-topics", "--describe", topic)
    }

    pub(super) fn delete(&self, topic: &str) -> String {
        self.on_topic("kafka-topics", "--delete", topic)
    }

    pub(super) fn grow(&self, topic: &str, partitions: u32) -> String {
        format!("{} --partitions {partitions}", self.on_topic("kafka-topics", "--alter", topic))
    }

    pub(super) fn create(&self, topic: &str, plan: &Plan) -> String {
        let create = self.on_topic("kafka-topics", "--create", topic);
        let settings: String =
            plan.settings.iter().map(|(key, value)| format!(" --config {key}={value}")).collect();
        format!("{create} --partitions {}{settings}", plan.partitions)
    }

    pub(super) fn set(&self, topic: &str, key: &str, value: &str) -> String {
        format!(
            "kafka-configs --bootstrap-server {} --alter --entity-type topics --entity-name {} --add-config {key}={value}",
            self.brokers,
            word(topic)
        )
    }

    pub(super) fn allow(&self, topic: &str, operations: &[&str]) -> String {
        let operations: String =
            operations.iter().map(|name| format!(" --operation {name}")).collect();
        self.on_topic(
            "kafka-acls",
            &format!("--add --allow-principal User:NAME{operations}"),
            topic,
        )
    }
}

fn word(text: &str) -> String {
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "._-:,/".contains(c)) {
        text.to_owned()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_user_typed_stays_one_shell_word() {
        assert_eq!(word("a:1,b:2"), "a:1,b:2");
        assert_eq!(word("[::1]:9092"), "'[::1]:9092'");
        assert_eq!(word("it's $HOME"), r"'it'\''s $HOME'");
    }
}
