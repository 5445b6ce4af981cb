//! Sends `tracing` events to standard error, as text or JSON.

use std::io::{IsTerminal, stderr};

use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

#[derive(Args)]
pub(crate) struct LogOptions {
    /// What to log: error, warn, info, debug, or a list such as `info,kdelay_kafka=debug`
    /// [default: info for serve, otherwise warn]
    #[arg(long, env = "KDELAY_LOG_LEVEL", value_name = "FILTER", value_parser = filter)]
    log_level: Option<String>,
    /// [default: text]
    #[arg(long, env = "KDELAY_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

impl LogOptions {
    pub(crate) fn install(&self, default_level: &str) {
        let level = self.log_level.as_deref().unwrap_or(default_level);
        // A filter for `kdelay_kafka` covers the workers too, unless it names their crate.
        let workers = level.split(',').filter_map(|it| it.strip_prefix("kdelay_kafka="));
        let workers: String = workers.map(|level| format!("kdelay_node={level},")).collect();
        let filter = EnvFilter::new(workers + level);
        let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
        // A log that cannot be written must not stop deliveries.
        let logger = logger.log_internal_errors(false);
        match self.log_format.unwrap_or(Format::Text) {
            Format::Text if stderr().is_terminal() => logger.init(),
            Format::Text => logger.with_ansi(false).init(),
            Format::Json => logger.json().flatten_event(true).init(),
        }
    }
}

/// `EnvFilter` takes a misspelt level for a module's name, which would silence the whole log.
fn filter(text: &str) -> Result<String, String> {
    let directives: Vec<_> = text.split(',').map(str::trim).collect();
    for directive in &directives {
        let level = directive.rsplit('=').next().unwrap_or_default();
        if level.is_empty() || level.parse::<tracing::level_filters::LevelFilter>().is_err() {
            return Err(format!("{level:?} is not one of off, error, warn, info, debug, trace"));
        }
    }
    let filter = directives.join(",");
    EnvFilter::try_new(&filter).map_err(|error| error.to_string())?;
    Ok(filter)
}
