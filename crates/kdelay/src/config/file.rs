//! Reads the TOML file, whose keys are the flags of `kdelay serve` and go through the same parsers.
//!
//! Invariant: an error names the line and the key, and never quotes a line: it may hold a secret.

use std::error::Error;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use clap::error::{ContextKind, ErrorKind};
use clap::{ArgMatches, Args, Command};
use toml::de::{DeTable, DeValue};

use super::options::{IntakeOptions, ServeOptions};
use super::text::read_text;

/// Flags that have no key: they name the file, or a table stands for them.
const FLAGS_ONLY: [&str; 4] = ["config", "property", "property-file", "rate-limit"];
const TABLES: [&str; 5] = ["intakes", "kafka", "kafka-files", "rate-limits", "tokens"];

/// One `key = value`, with the value as it would be typed after a flag.
pub(super) struct KeyValue {
    pub(super) key: String,
    values: Vec<String>,
    /// The byte at which the key begins.
    at: usize,
}

impl KeyValue {
    pub(super) fn value(&self) -> String {
        self.values.join(",")
    }
}

#[derive(Default)]
pub(super) struct ConfigFile {
    path: PathBuf,
    text: String,
    pub(super) top: Vec<KeyValue>,
    pub(super) intakes: Vec<(String, Vec<KeyValue>)>,
    pub(super) tokens: Vec<(String, Vec<KeyValue>)>,
    pub(super) kafka: Vec<KeyValue>,
    pub(super) kafka_files: Vec<KeyValue>,
    pub(super) rate_limits: Vec<KeyValue>,
}

impl ConfigFile {
    /// Reads and checks the whole file. No path is an empty file.
    pub(super) fn read(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let text = read_text(path).context("--config")?;
        let mut file = Self { path: path.to_owned(), text: text.clone(), ..Self::default() };
        let root = DeTable::parse(&text).map_err(|error| {
            file.error_at(error.span().map_or(0, |span| span.start), error.message())
        })?;
        for (key, value) in root.get_ref() {
            let (at, key, value) = (key.span().start, key.get_ref().as_ref(), value.get_ref());
            let table = || {
                let problem = format!("`{key}` must be a table: [{key}]");
                value.as_table().ok_or_else(|| file.error_at(at, &problem))
            };
            match key {
                "kafka" => file.kafka = file.entries(table()?, "")?,
                "kafka-files" => file.kafka_files = file.entries(table()?, "")?,
                "rate-limits" => file.rate_limits = file.entries(table()?, "")?,
                "intakes" => {
                    file.intakes = file.tables(table()?, "intake a table: [intakes.TOPIC]")?
                }
                "tokens" => file.tokens = file.tables(table()?, "token a table: [tokens.NAME]")?,
                _ => file.top.extend(file.flatten(key.to_owned(), at, value)?),
            }
        }
        file.check::<ServeOptions>(&file.top, &TABLES)?;
        for (_, entries) in &file.intakes {
            file.check::<IntakeOptions>(entries, &[])?;
        }
        Ok(file)
    }

    /// `T` from the top of the file, then from `table`, then from variables and flags.
    pub(super) fn layered<T: Args>(&self, table: &[KeyValue], flags: &ArgMatches) -> Result<T> {
        let command = command::<T>();
        let mut options = T::from_arg_matches(&command.clone().try_get_matches_from([""; 0])?)?;
        for entry in self.top.iter().chain(table) {
            if keys(&command).any(|key| key == entry.key) {
                options.update_from_arg_matches(&self.parse(&command, entry)?)?;
            }
        }
        options.update_from_arg_matches(flags)?;
        Ok(options)
    }

    pub(super) fn error(&self, entry: &KeyValue, problem: &str) -> anyhow::Error {
        self.error_at(entry.at, &format!("`{}`: {problem}", entry.key))
    }

    fn error_at(&self, at: usize, problem: &str) -> anyhow::Error {
        let line = 1 + self.text.bytes().take(at).filter(|&byte| byte == b'\n').count();
        anyhow!("{} line {line}: {problem}", self.path.display())
    }

    fn tables(&self, table: &DeTable, form: &str) -> Result<Vec<(String, Vec<KeyValue>)>> {
        let tables = table.iter().map(|(name, settings)| match settings.get_ref() {
            DeValue::Table(table) => Ok((name.get_ref().to_string(), self.entries(table, "")?)),
            _ => Err(self.error_at(name.span().start, &format!("give each {form}"))),
        });
        tables.collect()
    }

    fn entries(&self, table: &DeTable, prefix: &str) -> Result<Vec<KeyValue>> {
        let mut entries = Vec::new();
        for (key, value) in table {
            let (at, key) = (key.span().start, format!("{prefix}{}", key.get_ref()));
            entries.extend(self.flatten(key, at, value.get_ref())?);
        }
        Ok(entries)
    }

    /// Joins nested keys with dots, so that `sasl.username` needs no quotes.
    fn flatten(&self, key: String, at: usize, value: &DeValue) -> Result<Vec<KeyValue>> {
        let values = match value {
            DeValue::Table(table) if !table.is_empty() => return self.entries(table, &(key + ".")),
            DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
            single => scalar(single).map(|value| vec![value]),
        };
        let values = values.ok_or_else(|| {
            let tables = "[intakes.TOPIC], [kafka], [kafka-files], [rate-limits] and [tokens.NAME]";
            self.error_at(at, &format!("`{key}` is not a plain value; the tables are {tables}"))
        })?;
        Ok(vec![KeyValue { key, values, at }])
    }

    fn check<T: Args>(&self, entries: &[KeyValue], tables: &[&str]) -> Result<()> {
        let command = command::<T>();
        for entry in entries {
            if keys(&command).any(|key| key == entry.key) {
                self.parse(&command, entry)?;
                continue;
            }
            let tables = tables.iter().map(|name| format!("[{name}]"));
            let known: Vec<_> = keys(&command).map(str::to_owned).chain(tables).collect();
            let problem = format!("no such key here\n help: the keys are {}", known.join(", "));
            return Err(self.error(entry, &problem));
        }
        Ok(())
    }

    fn parse(&self, command: &Command, entry: &KeyValue) -> Result<ArgMatches> {
        // An empty allow-list must not come to mean "no list", which allows everything.
        if entry.values.is_empty() {
            return Err(self.error(entry, "the list is empty; fill it or remove the key"));
        }
        let flags = entry.values.iter().map(|value| format!("--{}={value}", entry.key));
        command.clone().try_get_matches_from(flags).map_err(|error| {
            let problem = match (error.source(), error.get(ContextKind::ValidValue)) {
                (Some(cause), _) => cause.to_string(),
                _ if error.kind() == ErrorKind::ArgumentConflict => "takes one value".to_owned(),
                _ if entry.value().is_empty() => "is empty".to_owned(),
                (None, Some(valid)) => format!("must be one of {valid}"),
                (None, None) => error.kind().to_string(),
            };
            self.error(entry, &problem)
        })
    }
}

/// The flags of `T`, without their environment variables.
pub(super) fn command<T: Args>() -> Command {
    T::augment_args(Command::new("file").no_binary_name(true)).mut_args(|arg| arg.env(None))
}

fn keys(command: &Command) -> impl Iterator<Item = &str> {
    command.get_arguments().filter_map(|arg| arg.get_long()).filter(|key| !FLAGS_ONLY.contains(key))
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => {
            i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
        }
        DeValue::Float(number) => Some(number.as_str().to_owned()),
        DeValue::Boolean(value) => Some(value.to_string()),
        DeValue::Datetime(_) | DeValue::Array(_) | DeValue::Table(_) => None,
    }
}
