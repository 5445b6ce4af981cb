//! Measures kdelay beside plain Kafka and the alternatives. See the README in this directory.
//!
//! Invariant: a workload that fails is reported as failed, and the others still run.

mod clock;
mod ledger;
mod plan;
mod report;
mod results;
mod systems;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;

use crate::systems::Kind;

/// The limit runs in this process, and gets the allocator that kdelay has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures kdelay beside plain Kafka and the alternatives, in one run.
#[derive(Parser)]
#[command(after_help = workloads::help())]
struct Options {
    /// Workloads to run; `lateness` takes all of `lateness-*` [default: all but the opt-in ones]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    only: Vec<String>,
    /// Systems to measure
    #[arg(long, value_delimiter = ',', value_name = "NAMES", ignore_case = true)]
    #[arg(default_value = "limit,plain,kdelay,at-least-once,streams,redis,nats,rocketmq")]
    systems: Vec<Kind>,
    /// Multiplies message counts and durations, but not rates
    #[arg(long, default_value_t = 1.0, value_parser = scale)]
    scale: f64,
    /// Bytes in each payload
    #[arg(long, default_value_t = plan::USUAL_PAYLOAD_BYTES as u32, value_name = "BYTES")]
    #[arg(value_parser = clap::value_parser!(u32).range(plan::LABEL_BYTES as i64..=4096))]
    payload: u32,
    /// Measure this program, in place of a fresh release build
    #[arg(long, value_name = "FILE")]
    kdelay: Option<PathBuf>,
    /// Measure this build of kdelay too, in turns with the other, and show the ratios
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// Run each workload this many times, and report the medians [default: 3 for the lateness and
    /// the rates of kdelay and of Kafka alone, and otherwise 1]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=99))]
    rounds: Option<u32>,
    /// Where the report, the raw results and the plots go [default: target/bench]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

fn scale(text: &str) -> Result<f64, String> {
    let scale = text.trim().parse().ok().filter(|scale| (0.001..=10.0).contains(scale));
    scale.ok_or_else(|| "give a number from 0.001 to 10, such as 0.1".into())
}

fn main() -> Result<ExitCode> {
    let mut options = Options::parse();
    if let Some(program) = &options.baseline {
        ensure!(program.is_file(), "--baseline {} is not a file", program.display());
        options.systems.push(Kind::Baseline);
    }
    let jobs = workloads::select(&options.only, &options.systems, options.rounds)?;
    let out = options.out.clone().unwrap_or_else(|| workspace().join("target/bench"));
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    if let Some(program) = &options.kdelay {
        ensure!(program.is_file(), "--kdelay {} is not a file", program.display());
    } else if jobs.iter().any(|job| matches!(job.kind, Kind::Kdelay | Kind::AtLeastOnce)) {
        options.kdelay = Some(build_kdelay()?);
    }

    let results = workloads::run(&jobs, &options)?;
    let markdown = report::markdown(&results);
    println!("{markdown}");
    fs::write(out.join("report.md"), markdown)?;
    fs::write(out.join("results.json"), serde_json::to_string_pretty(&results)?)?;
    report::draw(&results, &out)?;
    eprintln!("The report, the raw results and the plots are in {}", out.display());
    Ok(if results.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate lies in the workspace")
}

fn build_kdelay() -> Result<PathBuf> {
    let output = Command::new(env!("CARGO"))
        .current_dir(workspace())
        .args(["build", "--release", "--package", "kdelay"])
        .arg("--message-format=json-render-diagnostics")
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run cargo; name a built program with --kdelay")?;
    ensure!(output.status.success(), "kdelay does not build; name a built one with --kdelay");
    let messages = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    messages
        .flatten()
        .find_map(|message: serde_json::Value| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no program; name one with --kdelay")
}
