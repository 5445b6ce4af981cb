//! How each topic must be set up, judged from its metadata and without I/O.
//!
//! Invariant: only what could lose a message, or would fail every commit, is an error.

use kdelay_node::{DEAD_LETTER_ROOM, ErrorKind};
use kdelay_protocol::Dialect;

use super::finding::Severity::{Error, Warning};
use super::finding::{Finding, Severity};
use super::metadata::{
    IntakeMetadata, KAFKA_DEFAULT_MAX_BYTES, MAX_BYTES, Role, UNCLEAN_ELECTIONS,
};
use super::plan::{DEFAULT_PARTITIONS, create_command};
use crate::client::BATCH_BYTES;

pub(super) fn findings(
    found: &IntakeMetadata<'_>,
    roles: &[Role],
    dialect: Dialect,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &role in roles {
        let mut check = TopicCheck { found, role, findings: &mut findings };
        if check.access() {
            check.settings(dialect);
        }
    }
    findings
}

pub(super) fn state_shortfall(found: &IntakeMetadata<'_>) -> Option<Finding> {
    let (has, needs) = (found.partitions(Role::State)?, found.partitions(Role::Intake)?);
    let state = &found.topics.state;
    let problem = format!(
        "{state} has {has} partitions and needs the intake's {needs}; kdelay adds them if it may"
    );
    (has < needs).then(|| Finding::warning(problem, found.commands.grow(state, needs)))
}

pub(super) fn partition_mismatch(
    found: &IntakeMetadata<'_>,
    wanted: Option<u32>,
) -> Option<Finding> {
    let (wanted, has) = (wanted?, found.partitions(Role::Intake)?);
    let intake = &found.topics.intake;
    let problem =
        format!("{intake} already has {has} partitions, so --partitions {wanted} has no effect");
    let remedy = if wanted > has {
        // The state topic first, since kdelay may lack the right to grow it.
        [&found.topics.state, intake].map(|it| found.commands.grow(it, wanted)).join("; ")
    } else {
        format!("kdelay serve --partitions {has}")
    };
    (wanted != has).then(|| Finding::warning(problem, remedy))
}

/// The checks of one topic.
struct TopicCheck<'a> {
    found: &'a IntakeMetadata<'a>,
    role: Role,
    findings: &'a mut Vec<Finding>,
}

impl TopicCheck<'_> {
    fn report(&mut self, severity: Severity, problem: &str, remedy: &str) {
        let problem = format!("{} {problem}", self.role.name(self.found.topics));
        self.findings.push(Finding { severity, problem, remedy: remedy.to_owned() });
    }

    /// Says whether the topic's settings can be judged.
    fn access(&mut self) -> bool {
        let Self { found, role, .. } = *self;
        let (name, described) = (role.name(found.topics), &found.described[role as usize]);
        let allow = &found.commands.allow(role.operations(), "topic", name);
        let describe = &found.commands.on_topic("--describe", name);
        // No message depends on events, and they can be turned off.
        let severity = if role == Role::Events { Warning } else { Error };
        match &described.info {
            Err(error) if error.kind == ErrorKind::Missing => {
                let problem = "does not exist; kdelay creates it at start if it may";
                self.report(Warning, problem, &create_command(found, role, DEFAULT_PARTITIONS));
            }
            Err(error) if error.kind == ErrorKind::TopicDenied => {
                self.report(Error, "is denied to kdelay by the broker's ACLs", allow);
            }
            Err(error) => {
                self.report(Error, &format!("cannot be described: {error}"), describe);
            }
            Ok(_) if described.settings.is_none() => {
                let problem = "cannot be checked, because the broker's ACLs hide its settings";
                self.report(severity, problem, allow);
            }
            Ok(info) => {
                // Only a restore reads the log, so this would otherwise show at the worst moment.
                if !info.may_read && matches!(role, Role::Intake | Role::State | Role::Ids) {
                    self.report(Error, "may not be read by kdelay under the broker's ACLs", allow);
                }
                // The service only reads the intake.
                if !info.may_write && role != Role::Intake {
                    let problem = "may not be written by kdelay under the broker's ACLs";
                    self.report(severity, problem, allow);
                }
                if !found.has_leaders(role) {
                    self.report(Warning, "has a partition without a leader", describe);
                }
                return true;
            }
        }
        false
    }

    fn settings(&mut self, dialect: Dialect) {
        match self.role {
            Role::Intake => {
                let why = "so delays count from each producer's clock";
                self.expect(Warning, "message.timestamp.type", "LogAppendTime", why);
                let why = "so an election could drop requests that were acknowledged";
                self.expect(Warning, UNCLEAN_ELECTIONS, "false", why);
                if dialect != Dialect::Etf1 {
                    let why = "so a request could erase an unread one with the same key";
                    self.expect(Error, "cleanup.policy", "delete", why);
                }
            }
            Role::State | Role::Ids | Role::Done => self.internal_settings(),
            Role::Dead => {
                let why = "so dead letters would erase each other, or be refused for having no key";
                self.expect(Error, "cleanup.policy", "delete", why);
                self.dead_letter_size();
            }
            Role::Events => {
                let why = "so only the last event of each message is kept";
                self.expect(Warning, "cleanup.policy", "delete", why);
                let what = "the batches that kdelay writes there";
                self.takes_records_of(BATCH_BYTES as i64, KAFKA_DEFAULT_MAX_BYTES, what);
            }
        }
    }

    fn internal_settings(&mut self) {
        let Self { found, role, .. } = *self;
        let why = "so Kafka could remove records that pending messages depend on";
        self.expect(Error, "cleanup.policy", "delete", why);
        self.expect(Error, "retention.ms", "-1", why);
        self.expect(Error, "retention.bytes", "-1", why);
        let on_election = if role == Role::State { Error } else { Warning };
        self.expect(on_election, UNCLEAN_ELECTIONS, "false", why);
        let what = "the records that kdelay writes there";
        self.takes_records_of(BATCH_BYTES as i64, KAFKA_DEFAULT_MAX_BYTES, what);
        if role == Role::State {
            let why =
                "so kdelay can check its clock against the brokers' only while requests arrive";
            self.expect(Warning, "message.timestamp.type", "LogAppendTime", why);
        } else if let Some(count @ 2..) = found.partitions(role) {
            let problem = format!(
                "has {count} partitions and must have one; stop kdelay and delete it, and the next \
                 start creates it again"
            );
            self.report(Error, &problem, &found.commands.on_topic("--delete", &found.topics.ids));
        }
    }

    fn dead_letter_size(&mut self) {
        let found = self.found;
        let (intake, portable) = (found.intake_max_bytes(), found.dead_portable_bytes());
        self.takes_records_of(intake, portable, "the intake's largest request");
        // A cluster that caps both topics alike leaves no room for a dead letter's headers.
        if let Some(limit) = found.number(Role::Dead, MAX_BYTES)
            && (intake..found.dead_min_bytes()).contains(&limit)
        {
            let largest = (limit - DEAD_LETTER_ROOM as i64).to_string();
            let problem = format!(
                "has {MAX_BYTES}={limit}, so kdelay refuses a request of over {largest} bytes \
                 although the intake takes it"
            );
            self.report(Warning, &problem, &found.set_command(Role::Intake, MAX_BYTES, &largest));
        }
    }

    /// A setting that the broker does not report is one that it does not have.
    fn expect(&mut self, severity: Severity, key: &'static str, wanted: &str, consequence: &str) {
        if let Some(value) = self.found.setting(self.role, key)
            && !value.eq_ignore_ascii_case(wanted)
        {
            let remedy = self.found.set_command(self.role, key, wanted);
            self.report(severity, &format!("has {key}={value}, {consequence}"), &remedy);
        }
    }

    fn takes_records_of(&mut self, least: i64, suggested: i64, what: &str) {
        if self.found.number(self.role, MAX_BYTES).is_some_and(|limit| limit < least) {
            let why = format!("under the {least} needed for {what}");
            self.expect(Error, MAX_BYTES, &suggested.to_string(), &why);
        }
    }
}
