//! Sends a message for each line of JSON Lines, or each row of CSV.
//!
//! Invariant: nothing is sent unless every one is good, so a corrected file can be sent whole.

mod input;
mod json_lines;
mod summary;
mod table;

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kdelay_kafka::client::{Cluster, Connection};
use kdelay_protocol::Rules;
use serde_json::{Value, json};

use self::input::Input;
use self::summary::Summary;
use super::Exit;
use super::intake::{IntakeProducer, refused};
use super::output::{self, Format};
use crate::http::wire::Preview;
use crate::message::{CheckedRequest, NewMessage};

const MAX_SHOWN: usize = 20;
/// A dry run can do without the cluster, so it does not wait long for it.
const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) struct Messages<'a> {
    input: Input,
    shared: NewMessage,
    rules: &'a Rules,
    summary: Summary,
}

impl<'a> Messages<'a> {
    pub(super) fn check(path: &Path, shared: NewMessage, rules: &'a Rules) -> Result<Self> {
        let input = Input::open(path)?;
        let (unit, mut summary) = (input.unit(), Summary::new(input.unit(), rules.dialect));
        let (progress, mut bad) = (output::progress("checked", None), 0);
        let mut names_headers = false;
        input.each(&mut |number, message| {
            progress.inc(1);
            let message = message.map(|message| message.or(&shared));
            let starts_by_until = message.as_ref().is_ok_and(NewMessage::starts_by_until);
            match message.and_then(|message| message.check(rules)) {
                Ok(checked) => summary.add(number, checked.summary, starts_by_until),
                Err(problem) => {
                    bad += 1;
                    names_headers |= problem.contains("delay-");
                    if bad <= MAX_SHOWN {
                        progress.suspend(|| output::note(&format!("{unit} {number}: {problem}")));
                    }
                }
            }
            Ok(())
        })?;
        if bad > 0 {
            let count = progress.position();
            let summary = format!("nothing was sent: {bad} of {count} {unit}s are bad");
            return Err(if names_headers { refused(summary) } else { anyhow!(summary) });
        }
        Ok(Self { input, shared, rules, summary })
    }

    /// Looks for the targets only if there is a `connection`.
    pub(super) fn print(&self, connection: Option<&Connection>) -> Result<Exit> {
        self.each(|_, line| Ok(output::json_lines(line.as_ref().map(as_json))?))?;
        self.summary.warn();
        match connection.map(|it| Cluster::connect(it, DRY_RUN_TIMEOUT)) {
            Some(Ok(cluster)) => self.summary.warn_of_missing_targets(&cluster),
            Some(Err(error)) => {
                output::note(&format!("note: the targets are not checked: {error}"))
            }
            None => output::note("note: without --brokers the targets are not checked"),
        }
        output::note(&format!("would send {}", self.summary.count));
        self.summary.due_times().iter().for_each(|text| output::note(text));
        Ok(Exit::Done)
    }

    pub(super) fn send(&self, intake: &IntakeProducer, format: &Format) -> Result<Exit> {
        self.summary.warn();
        self.summary.warn_of_missing_targets(&intake.cluster);
        let unit = self.input.unit();
        let progress = output::progress("sending", Some(self.summary.count));
        let (mut numbers, mut failures) = (Vec::new(), Vec::new());
        let mut pipeline = intake.sender.pipeline(|index, result| {
            progress.inc(1);
            failures.extend(result.err().map(|error| (index, error)));
        });
        let pushed = self.each(|number, line| {
            // Time has passed since the check, so a cron or a limit may judge differently.
            let checked = line.map_err(|why| {
                anyhow!("{unit} {number}: {why}; the {unit}s before it were sent")
            })?;
            numbers.push(number);
            // Only within a partition does the order of the rows decide between them.
            let partition = match self.summary.is_repeated(&checked.summary) {
                true => checked.partition_of_id(intake.partitions),
                false => checked.partition(intake.partitions),
            };
            checked.record.view(|record| pipeline.push(&intake.config.intake, partition, record));
            Ok(())
        });
        pipeline.finish();
        drop(progress);

        // Every one is named, since these are the ones to send again.
        failures.sort_by_key(|(index, _)| *index);
        for (index, error) in &failures {
            output::note(&format!("{unit} {}: not sent: {error}", numbers[*index]));
        }
        pushed?;
        let (sent, failed) = (numbers.len() - failures.len(), failures.len());
        let (first, last) = self.summary.dues.unzip();
        let json = json!({"sent": sent, "failed": failed, "first_due": first, "last_due": last});
        format.print(json, &format!("sent {sent} of {}", numbers.len()))?;
        if let Some(text) = self.summary.due_times().filter(|_| !format.json) {
            output::line(&text)?;
        }
        Ok(if failed == 0 { Exit::Done } else { Exit::Partial })
    }

    fn each(
        &self,
        mut visit: impl FnMut(u64, Result<CheckedRequest, String>) -> Result<()>,
    ) -> Result<()> {
        self.input.each(&mut |number, message| {
            visit(number, message.and_then(|message| message.or(&self.shared).check(self.rules)))
        })
    }
}

/// The record that would be sent.
pub(super) fn as_json(CheckedRequest { record, summary }: &CheckedRequest) -> Value {
    let size = record.value.as_ref().map_or(0, Vec::len);
    let payload = Preview::new(record.key.as_deref(), record.value.as_deref(), size, usize::MAX);
    let headers = record.headers.iter().map(|(name, value)| {
        json!([String::from_utf8_lossy(name), value.as_deref().map(String::from_utf8_lossy)])
    });
    let mut record = json!(payload);
    record["id"] = json!(summary.id);
    record["target"] = json!(summary.target);
    record["due"] = json!(summary.due);
    record["headers"] = headers.collect();
    record
}
