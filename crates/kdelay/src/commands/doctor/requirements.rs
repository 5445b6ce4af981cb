//! All that the service needs of a cluster, as commands to hand to whoever runs it.

use kdelay_kafka::topics::{self, Commands};

use crate::config::IntakeSettings;

pub(super) fn all(commands: &Commands, intake: &IntakeSettings, targets: &[String]) -> Vec<String> {
    let names = &intake.topics;
    let (create, allow) = topics::requirements(names, intake.options.partitions, commands);
    let mut lines = vec![
        format!("# The topics of the intake {}", names.intake),
        // In words, since a hosted or a small cluster would refuse the flags.
        "# Each should have three replicas, at least two in sync, and no unclean elections.".into(),
        "# Hosted clusters see to that; elsewhere add what the brokers' defaults lack.".into(),
    ];
    lines.extend(create);
    lines.push("# Its ACLs, if the cluster has them on".to_owned());
    lines.extend(allow);
    lines.extend([allow_group(commands, &names.group), allow_transactions(commands, &names.group)]);

    lines.push("# Each of its targets needs Write and DescribeConfigs".to_owned());
    let rules = &intake.rules;
    let known = targets.iter().chain(&rules.default_target).chain(&rules.allowed_targets);
    if known.clone().next().is_none() {
        lines.push(format!("# {}", allow_target(commands, "TARGET")));
    }
    for pattern in known {
        let line = match pattern.split_once('*') {
            None if rules.check_target(pattern).is_err() => {
                format!("# This intake refuses the target {pattern:?}")
            }
            None | Some(("", "")) => allow_target(commands, pattern),
            Some((prefix, "")) => prefixed(allow_target(commands, prefix)),
            // The nearest ACL would grant more than was asked for.
            Some(_) => format!("# No ACL can say {pattern:?}; name its topics with --target"),
        };
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines
}

pub(super) fn allow_group(commands: &Commands, group: &str) -> String {
    commands.allow(&["Read"], "group", group)
}

pub(super) fn allow_transactions(commands: &Commands, group: &str) -> String {
    prefixed(commands.allow(&["Write"], "transactional-id", &format!("{group}.")))
}

pub(super) fn allow_target(commands: &Commands, target: &str) -> String {
    commands.allow(&["Write", "DescribeConfigs"], "topic", target)
}

fn prefixed(command: String) -> String {
    command + " --resource-pattern-type prefixed"
}
