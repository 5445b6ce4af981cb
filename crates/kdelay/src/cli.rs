//! The command line: its commands, their examples, and who runs each.

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ArgMatches, Command, CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;

use crate::commands::{
    Exit, advance, cancel, change, dead, demo, dev, doctor, export, get, import, ls, overrides,
    pause, send, stats, trace,
};
use crate::config::{ServeOptions, ServerConfig};
use crate::server;

/// Delayed delivery for Apache Kafka
#[derive(Parser)]
#[command(
    name = "kdelay",
    version,
    max_term_width = 100,
    after_help = "\
Examples:
  kdelay demo
  kdelay serve --brokers localhost:9092
  kdelay send --target orders --for 15m --id order-42 --value unpaid
  kdelay cancel order-42 --target orders

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 not found, 4 done only in part"
)]
enum Cli {
    /// Watch a few messages go through an embedded broker; needs no Kafka
    #[command(after_help = "Example:\n  kdelay demo")]
    Demo,
    /// Run the service on an embedded broker, for your own clients to try
    #[command(after_help = "\
Examples:
  kdelay dev
  kdelay dev --port 19092 --topic orders
  KDELAY_TOKEN=... kdelay dev --host 0.0.0.0 --advertise localhost:19092")]
    Dev(dev::Dev),
    /// Move the clock of `kdelay dev` forward, and wait until what fell due is delivered
    #[command(after_help = "Example:\n  kdelay advance 30d")]
    Advance(advance::AdvanceClock),
    /// Run the service
    #[command(after_help = "\
Examples:
  kdelay serve --brokers kafka:9092 --intake delay --data-dir /var/lib/kdelay
  kdelay serve --config kdelay.toml --http 0.0.0.0:9470 --token-file /run/secrets/token
  KDELAY_X_SASL_PASSWORD=... kdelay serve --brokers kafka:9093 -X security.protocol=sasl_ssl \\
      -X sasl.mechanism=SCRAM-SHA-512 -X sasl.username=kdelay")]
    Serve(ServeOptions),
    /// Schedule one message, or many from JSON Lines or CSV
    #[command(after_help = r#"Examples:
  kdelay send --target orders --for 15m --id order-42 --value '{"order": 42}'
  kdelay send --target jobs --id nightly --cron '0 2 * * *' --zone Europe/Berlin --value go
  kdelay send --target bills --id sub-7 --every 1mo --start '2027-01-31 09:00' --end 2028-01-01 \
      --zone Europe/Berlin --value renew
  kdelay send --target emails --id welcome-7 --for 1h --if-pending keep --remember 30d --value hi
  kdelay send --target emails --tag spring-sale --file reminders.csv

A line has the flags' names as its fields, and the flags give what it leaves out:
  {"id": "r-1", "until": "2027-01-05T09:00:00Z", "key": "ann", "value": {"n": 1}}
A CSV file has those names in its first row."#)]
    Send(Box<send::Send>),
    /// Cancel a pending message, or all that meet filters
    #[command(after_help = "\
The service answers whether it was pending. Filters are counted first, and you are asked. With
--brokers a cancel of an id or a tag is only written to Kafka, which works while the service is down.

Examples:
  kdelay cancel order-42 --target orders
  kdelay cancel --source delay/3/17@1799138700000
  kdelay cancel --target emails --requested-from 2h --dry-run
  kdelay cancel --tag spring-sale --yes
  kdelay cancel order-42 --target orders --brokers kafka:9092")]
    Cancel(Box<cancel::Cancel>),
    /// Give a pending message a new due time, and keep its payload
    #[command(after_help = "\
The service answers whether it was pending. With --brokers the request is only written to Kafka,
which works while the service is down.

Examples:
  kdelay reschedule loan-7 --target overdue --for 30d
  kdelay reschedule loan-7 --target overdue --now")]
    Reschedule(change::Reschedule),
    /// List pending messages in due order
    #[command(after_help = "\
Examples:
  kdelay ls --until 12h
  kdelay ls --tag user-7
  kdelay ls --series
  kdelay ls --target orders --all --json > pending.jsonl")]
    Ls(ls::Ls),
    /// Show a pending message
    #[command(
        after_help = "Examples:\n  kdelay get order-42\n  kdelay get --source delay/3/17@1799138700000"
    )]
    Get(get::Get),
    /// Show what has happened to a message
    #[command(
        after_help = "Examples:\n  kdelay trace order-42 --group billing\n  kdelay trace order-42 --from 3d --until 2d"
    )]
    Trace(trace::ShowTrace),
    /// Show instances, partitions, targets and lateness
    #[command(after_help = "Example:\n  kdelay stats --url http://kdelay-0:9470")]
    Stats(stats::ShowStats),
    /// Hold back one message or series, or all of a target's deliveries
    #[command(
        after_help = "Examples:\n  kdelay pause --target emails\n  kdelay pause sub-7 --target bills"
    )]
    Pause(pause::SetPaused),
    /// Let a paused message, series or target go on
    #[command(
        after_help = "Examples:\n  kdelay resume --target emails\n  kdelay resume sub-7 --target bills"
    )]
    Resume(pause::SetPaused),
    /// Limit how fast a target gets its messages, with no restart
    #[command(after_help = "Examples:\n  kdelay limit emails 50\n  kdelay limit emails off")]
    Limit(overrides::SetLimit),
    /// Deliver one target's messages to another topic
    #[command(after_help = "\
Ids, pauses and lists keep the old name.

Examples:
  kdelay redirect orders orders-v2
  kdelay redirect orders off")]
    Redirect(overrides::SetRedirect),
    /// List, count, resend or discard dead letters
    #[command(subcommand, after_help = "Example:\n  kdelay dead ls")]
    Dead(Box<Dead>),
    /// Write all that is pending to standard output, as JSON Lines
    #[command(after_help = "\
It needs no running service, and is exact once that is stopped. It keeps a copy of the messages
under TMPDIR while it runs.

Examples:
  kdelay export --brokers kafka:9092 > pending.jsonl
  kdelay export --data-dir /var/lib/kdelay > rescued.jsonl")]
    Export(Box<export::Export>),
    /// Load an export, with its due times, ids, sources and counts
    #[command(after_help = "\
Run again, after an interruption or in full, it repeats nothing.

Example:
  kdelay import --brokers new-kafka:9092 pending.jsonl")]
    Import(import::Import),
    /// Check the connection, topics, ACLs and clocks, and print the commands that fix them
    #[command(after_help = "\
It takes the settings of `serve`. It changes nothing, but writes two records to the intake in a
transaction that it aborts.

Examples:
  kdelay doctor --config kdelay.toml --target orders
  kdelay doctor --brokers kafka:9092 --requirements --principal User:kdelay")]
    Doctor(doctor::Doctor),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(kdelay completions bash)")]
    Completions { shell: Shell },
    /// Write a manual page for each command
    #[command(hide = true, after_help = "Example:\n  kdelay man ~/.local/share/man/man1")]
    Man { directory: PathBuf },
}

#[derive(Subcommand)]
enum Dead {
    /// List open dead letters, newest first
    #[command(
        after_help = "Examples:\n  kdelay dead ls --reason target-missing\n  kdelay dead ls --id order-42 --all-states"
    )]
    Ls(dead::ListDead),
    /// Count dead letters by target and reason
    #[command(after_help = "Example:\n  kdelay dead count")]
    Count(dead::CountDead),
    /// Deliver dead letters after all, each once, with their own sources and ids
    #[command(after_help = "\
A letter whose id has been cancelled since is sent only if its place alone is given.

Examples:
  kdelay dead resend 0/17 0/19
  kdelay dead resend --target orders --reason target-missing --dry-run")]
    Resend(dead::ResendDead),
    /// Mark dead letters as dealt with
    #[command(
        after_help = "Examples:\n  kdelay dead discard 0/17\n  kdelay dead discard --reason too-late"
    )]
    Discard(dead::CloseDead),
}

pub(crate) fn run() -> Result<Exit> {
    let matches = with_env_rules(Cli::command()).get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let (_, flags) = matches.subcommand().expect("clap requires a command");
    match cli {
        Cli::Demo => demo::run(),
        Cli::Dev(dev) => dev.run(flags),
        Cli::Advance(advance) => advance.run(),
        Cli::Serve(_) => serve(flags),
        Cli::Send(send) => send.run(flags),
        Cli::Cancel(cancel) => cancel.run(flags),
        Cli::Reschedule(reschedule) => reschedule.run(flags),
        Cli::Ls(ls) => ls.run(),
        Cli::Get(get) => get.run(),
        Cli::Trace(trace) => trace.run(),
        Cli::Stats(stats) => stats.run(),
        Cli::Pause(pause) => pause.run(flags, true),
        Cli::Resume(resume) => resume.run(flags, false),
        Cli::Limit(limit) => limit.run(),
        Cli::Redirect(redirect) => redirect.run(),
        Cli::Dead(dead) => match *dead {
            Dead::Ls(ls) => ls.run(),
            Dead::Count(count) => count.run(),
            Dead::Resend(resend) => resend.run(),
            Dead::Discard(letters) => letters.discard(),
        },
        Cli::Export(export) => export.run(flags),
        Cli::Import(import) => import.run(flags),
        Cli::Doctor(doctor) => doctor.run(flags),
        Cli::Completions { shell } => completions(shell),
        Cli::Man { directory } => manual(&directory),
    }
}

/// Keeps variables' values out of `--help`, and takes an empty variable for an unset one, which is
/// how Compose and Helm pass a setting that was left out.
fn with_env_rules(command: Command) -> Command {
    command.mut_subcommands(with_env_rules).mut_args(|arg| match arg.get_env().map(env::var_os) {
        Some(Some(value)) if value.is_empty() => arg.env(None),
        Some(_) => arg.hide_env_values(true),
        None => arg,
    })
}

fn serve(flags: &ArgMatches) -> Result<Exit> {
    let config = ServerConfig::for_cluster(flags)?;
    config.log.install("info");
    server::run(config, None)?;
    Ok(Exit::Done)
}

fn completions(shell: Shell) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "kdelay", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Exit::Done)
}

fn manual(directory: &Path) -> Result<Exit> {
    clap_mangen::generate_to(Cli::command(), directory)
        .with_context(|| format!("cannot write to {}", directory.display()))?;
    Ok(Exit::Done)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_well_formed_and_has_an_example() {
        fn check(command: &Command) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("Example"), "{} has no example", command.get_name());
            command.get_subcommands().for_each(check);
        }
        check(&Cli::command());
        Cli::command().debug_assert();
    }
}
