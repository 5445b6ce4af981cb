//! Kafka's own commands, as remedies.
//!
//! Invariant: whatever came from a user is one shell word.

/// Stands in for the service's principal, which Kafka does not tell a client.
pub const SOME_PRINCIPAL: &str = "User:NAME";

#[derive(Clone)]
pub struct Commands {
    brokers: String,
    principal: String,
}

impl Commands {
    pub fn new(brokers: &str, principal: &str) -> Self {
        Self { brokers: word(brokers), principal: word(principal) }
    }

    /// `action` is one of `kafka-topics`, such as `--describe`.
    pub fn on_topic(&self, action: &str, topic: &str) -> String {
        format!("kafka-topics --bootstrap-server {} {action} --topic {}", self.brokers, word(topic))
    }

    pub(super) fn grow(&self, topic: &str, partitions: u32) -> String {
        format!("{} --partitions {partitions}", self.on_topic("--alter", topic))
    }

    pub(super) fn create(
        &self,
        topic: &str,
        partitions: u32,
        settings: &[(&str, String)],
    ) -> String {
        let create = self.on_topic("--create --if-not-exists", topic);
        let settings: String =
            settings.iter().map(|(key, value)| format!(" --config {key}={value}")).collect();
        format!("{create} --partitions {partitions}{settings}")
    }

    pub(super) fn set(&self, topic: &str, key: &str, value: &str) -> String {
        format!(
            "kafka-configs --bootstrap-server {} --alter --entity-type topics --entity-name {} \
             --add-config {key}={value}",
            self.brokers,
            word(topic)
        )
    }

    pub(super) fn replicate(&self, topic: &str, replicas: u16) -> String {
        format!(
            "kafka-reassign-partitions --bootstrap-server {} --execute --reassignment-json-file \
             FILE  # which lists {replicas} brokers for each partition of {}",
            self.brokers,
            word(topic)
        )
    }

    /// `kind` is one of `kafka-acls`, such as `topic` or `group`.
    pub fn allow(&self, operations: &[&str], kind: &str, name: &str) -> String {
        let Self { brokers, principal } = self;
        let (operations, name) = (operations.join(" --operation "), word(name));
        format!(
            "kafka-acls --bootstrap-server {brokers} --add --allow-principal {principal} \
             --operation {operations} --{kind} {name}"
        )
    }
}

fn word(text: &str) -> String {
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_user_typed_stays_one_shell_word() {
        let typed = ["a:1,[::1]:2", "User:it's $HOME", "a b; c"];
        let command = Commands::new(typed[0], typed[1]).allow(&["Read"], "topic", typed[2]);
        let words = shlex::split(&command).unwrap();
        assert_eq!([2, 5, 9].map(|at| words[at].as_str()), typed);
    }
}
