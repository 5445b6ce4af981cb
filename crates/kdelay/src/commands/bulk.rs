//! Sends a message for each line of JSON Lines.
//!
//! Invariant: nothing is sent unless every line is good, so a corrected file can be sent whole.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use kdelay_protocol::Rules;
use serde_json::{Value, json};

use super::Exit;
use super::intake::{IntakeProducer, refused};
use super::output::{self, Format};
use crate::http::wire::Preview;
use crate::message::{CheckedRequest, NewMessage};

const MAX_LINE_BYTES: u64 = 16 << 20;
const MAX_SHOWN: usize = 20;

pub(super) struct Lines<'a> {
    /// A copy of the input: a pipe can be read only once, and a file may change.
    copy: File,
    shared: NewMessage,
    rules: &'a Rules,
    count: u64,
}

impl<'a> Lines<'a> {
    pub(super) fn check(path: &Path, shared: NewMessage, rules: &'a Rules) -> Result<Self> {
        let mut copy = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
        let copied = match path.to_str() {
            Some("-") => io::copy(&mut io::stdin(), &mut copy),
            _ => File::open(path).and_then(|mut file| io::copy(&mut file, &mut copy)),
        };
        copied.with_context(|| format!("cannot read --file {}", path.display()))?;

        let lines = Self { copy, shared, rules, count: 0 };
        let (progress, mut bad) = (output::progress("checked", None), 0);
        let mut names_headers = false;
        lines.each(|number, line| {
            progress.inc(1);
            if let Err(problem) = line {
                bad += 1;
                names_headers |= problem.contains("delay-");
                if bad <= MAX_SHOWN {
                    progress.suspend(|| output::note(&format!("line {number}: {problem}")));
                }
            }
            Ok(())
        })?;
        let count = progress.position();
        if bad > 0 {
            let summary = format!("nothing was sent: {bad} of {count} lines are bad");
            return Err(if names_headers { refused(summary) } else { anyhow!(summary) });
        }
        Ok(Self { count, ..lines })
    }

    pub(super) fn print(&self) -> Result<Exit> {
        self.each(|_, line| Ok(output::json_lines(line.as_ref().map(as_json))?))?;
        output::note(&format!("would send {}", self.count));
        Ok(Exit::Done)
    }

    pub(super) fn send(&self, intake: &IntakeProducer, format: &Format) -> Result<Exit> {
        let progress = output::progress("sending", Some(self.count));
        let (mut numbers, mut failures) = (Vec::new(), Vec::new());
        let mut pipeline = intake.sender.pipeline(|index, result| {
            progress.inc(1);
            failures.extend(result.err().map(|error| (index, error)));
        });
        let pushed = self.each(|number, line| {
            // Time has passed since the check, so a cron or a limit may judge differently.
            let checked =
                line.map_err(|why| anyhow!("line {number}: {why}; the lines before it were sent"))?;
            numbers.push(number);
            let partition = checked.partition(intake.partitions);
            checked.record.view(|record| pipeline.push(&intake.config.intake, partition, record));
            Ok(())
        });
        pipeline.finish();
        drop(progress);

        // Every one is named, since these are the lines to send again.
        failures.sort_by_key(|(index, _)| *index);
        for (index, error) in &failures {
            output::note(&format!("line {}: not sent: {error}", numbers[*index]));
        }
        pushed?;
        let (sent, failed) = (numbers.len() - failures.len(), failures.len());
        let text = format!("sent {sent} of {}", numbers.len());
        format.print(json!({"sent": sent, "failed": failed}), &text)?;
        Ok(if failed == 0 { Exit::Done } else { Exit::Partial })
    }

    /// Passes on each line that is not blank, with its number.
    fn each(
        &self,
        mut visit: impl FnMut(u64, Result<CheckedRequest, String>) -> Result<()>,
    ) -> Result<()> {
        let mut input = BufReader::new(&self.copy);
        input.rewind()?;
        let mut line = Vec::new();
        for number in 1.. {
            line.clear();
            let length = input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut line)?;
            if length == 0 {
                break;
            }
            let unsent = |problem| format!("line {number} {problem}; nothing was sent");
            ensure!(length as u64 <= MAX_LINE_BYTES, unsent("is over 16 MiB"));
            let Ok(text) = str::from_utf8(&line) else {
                bail!("{}\n help: save the file as UTF-8", unsent("is not UTF-8"));
            };
            let text = text.trim_start_matches('\u{feff}');
            if !text.trim().is_empty() {
                visit(number, self.parse(text))?;
            }
        }
        Ok(())
    }

    fn parse(&self, line: &str) -> Result<CheckedRequest, String> {
        if line.trim().contains("}\r{") {
            return Err(
                "lines end in a carriage return alone; save the file with LF or CRLF".into()
            );
        }
        // serde would take an array for the fields in their order.
        if !line.trim_start().starts_with('{') {
            return Err("this is not a JSON object; give one whole object on each line".into());
        }
        let message: NewMessage = serde_json::from_str(line.trim_end())
            .map_err(|error| error.to_string().replace(" at line 1 column ", " at column "))?;
        message.or(&self.shared).check(self.rules)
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
