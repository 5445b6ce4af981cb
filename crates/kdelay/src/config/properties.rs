//! Gathers librdkafka properties from the file, the environment and flags.
//!
//! Invariant: no error repeats a value, since any of them may be a secret.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use anyhow::{Context, Result, anyhow};

use super::file::{ConfigFile, KeyValue};
use super::options::KafkaOptions;
use super::text::read_text;

type Pairs = Vec<(String, String)>;

pub(super) fn gather(
    file: &ConfigFile,
    options: &KafkaOptions,
) -> Result<BTreeMap<String, String>> {
    let table = |entries: &[KeyValue]| -> Pairs {
        entries.iter().map(|entry| (entry.key.clone(), entry.value())).collect()
    };
    // Later layers win. A path is opened only if it wins: it may exist on another machine alone.
    let layers = [
        (table(&file.kafka), false),
        (table(&file.kafka_files), true),
        (variables("KDELAY_X_")?, false),
        (variables("KDELAY_XFILE_")?, true),
        (flags("-X", &options.property)?, false),
        (flags("--property-file", &options.property_file)?, true),
    ];
    let mut winners = BTreeMap::new();
    for (pairs, is_path) in layers {
        winners.extend(pairs.into_iter().map(|(key, value)| (key, (value, is_path))));
    }
    let resolve = |(key, (value, is_path)): (String, (String, bool))| {
        if !is_path {
            return Ok((key, value));
        }
        let text = read_text(Path::new(&value)).with_context(|| format!("the file for {key}"))?;
        Ok((key, text.trim_end_matches(['\r', '\n']).to_owned()))
    };
    winners.into_iter().map(resolve).collect()
}

/// `KDELAY_X_SASL_PASSWORD` is `sasl.password`; a doubled underscore stands for one.
fn variables(prefix: &str) -> Result<Pairs> {
    let mut pairs = Vec::new();
    for (name, value) in env::vars_os().filter(|(_, value)| !value.is_empty()) {
        let Some(key) = name.to_str().and_then(|name| name.strip_prefix(prefix)) else { continue };
        let value = value.into_string().map_err(|_| anyhow!("{prefix}{key} is not UTF-8"))?;
        pairs.push((key.to_lowercase().replace('_', ".").replace("..", "_"), value));
    }
    Ok(pairs)
}

fn flags(flag: &str, values: &[String]) -> Result<Pairs> {
    let pairs = values.iter().map(|pair| {
        let (key, value) = pair.split_once('=').with_context(|| {
            format!("a {flag} has no `=`\n help: write the property's name, `=` and the rest")
        })?;
        Ok((key.trim().to_owned(), value.to_owned()))
    });
    pairs.collect()
}
