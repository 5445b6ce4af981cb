//! Sends `tracing` events to standard error, as text or JSON.

use std::io::{IsTerminal, stderr};

use clap::{Args, ValueEnum};
use tracing_subscriber::EnvFilter;

/// Log targets of the first release, and where their lines are now.
const MOVED_TARGETS: [(&str, &str); 6] = [
    ("kdelay_kafka", "kdelay_node"),
    ("kdelay_kafka::commit", "kdelay_node::commit"),
    ("kdelay_kafka::commit::producers", "kdelay_node::commit::producers"),
    ("kdelay_kafka::worker", "kdelay_node::worker"),
    ("kdelay_kafka::worker", "kdelay_node::restore"),
    ("kdelay_kafka::worker::restore", "kdelay_node::restore"),
];

#[derive(Args)]
pub(crate) struct LogOptions {
    /// What to log: error, warn, info, debug, or a list such as `info,kdelay_node=debug`
    /// [default: info for serve, otherwise warn]
    #[arg(long, env = "KDELAY_LOG_LEVEL", value_name = "FILTER", value_parser = filter)]
    log_level: Option<String>,
    /// [default: text]
    #[arg(long, env = "KDELAY_LOG_FORMAT", value_name = "FORMAT", ignore_case = true)]
    log_format: Option<LogFormat>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogOptions {
    pub(crate) fn install(&self, default_level: &str) {
        let level = self.log_level.as_deref().unwrap_or(default_level);
        // The HTTP client traces whole requests and responses, credentials included.
        let filter = EnvFilter::new(with_moved_targets(level) + ",ureq=off,ureq_proto=off");
        let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr);
        // A log that cannot be written must not stop deliveries.
        let logger = logger.log_internal_errors(false);
        match self.log_format.unwrap_or(LogFormat::Text) {
            LogFormat::Text if stderr().is_terminal() => logger.init(),
            LogFormat::Text => logger.with_ansi(false).init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
    }
}

/// The later of two directives for a target wins, so one that names the new target does.
fn with_moved_targets(filter: &str) -> String {
    let directives = || filter.split(',').filter_map(|directive| directive.split_once('='));
    let moved = MOVED_TARGETS.iter().flat_map(|(old, new)| {
        let levels = directives().filter(move |(target, _)| target == old);
        levels.map(move |(_, level)| format!("{new}={level},"))
    });
    moved.collect::<String>() + filter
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

#[cfg(test)]
mod tests {
    use tracing::{Level, enabled};

    use super::*;

    #[test]
    fn a_filter_for_the_first_release_still_picks_out_the_workers() {
        for (filter, worker_and_restore) in [
            ("kdelay_kafka=info", [true, true]),
            ("kdelay_node=warn,kdelay_kafka=info", [false, false]),
            ("warn,kdelay_kafka::worker=info", [true, true]),
            ("info,kdelay_kafka::worker=off", [false, false]),
            ("kdelay_kafka::worker::restore=off,kdelay_kafka::worker=info", [true, false]),
        ] {
            let logger = tracing_subscriber::fmt().with_env_filter(with_moved_targets(filter));
            let shown = tracing::subscriber::with_default(logger.finish(), || {
                [
                    enabled!(target: "kdelay_node::worker::assignment", Level::INFO),
                    enabled!(target: "kdelay_node::restore", Level::INFO),
                ]
            });
            assert_eq!(shown, worker_and_restore, "{filter}");
        }
    }
}
