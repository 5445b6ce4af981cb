//! All that a run measured, as it is written to `results.json`.

use std::fs;

use serde::Serialize;

use crate::systems::Kind;

#[derive(Default, Serialize)]
pub(crate) struct Results {
    pub(crate) setting: Setting,
    /// A figure that was measured in several rounds stands here once for each.
    pub(crate) figures: Vec<Figure>,
    /// Points are a percentile and milliseconds.
    pub(crate) lateness_curves: Vec<Curve>,
    /// Points are pending messages and resident bytes.
    pub(crate) memory_curves: Vec<Curve>,
    pub(crate) failures: Vec<String>,
}

#[derive(Default, Serialize)]
pub(crate) struct Setting {
    pub(crate) hardware: String,
    pub(crate) kafka: String,
    pub(crate) scale: f64,
    pub(crate) payload_bytes: usize,
    /// False if the benchmark is a debug build, or kdelay was not built by it.
    pub(crate) release_builds: bool,
    pub(crate) seconds: u64,
}

#[derive(Serialize)]
pub(crate) struct Figure {
    pub(crate) workload: &'static str,
    pub(crate) system: Kind,
    pub(crate) name: String,
    pub(crate) unit: &'static str,
    pub(crate) value: f64,
}

#[derive(Serialize)]
pub(crate) struct Curve {
    pub(crate) workload: &'static str,
    pub(crate) label: String,
    pub(crate) system: Kind,
    pub(crate) points: Vec<(f64, f64)>,
}

impl Results {
    /// The median of a figure's rounds.
    pub(crate) fn get(&self, system: Kind, workload: &str, name: &str) -> Option<f64> {
        let matches =
            |it: &&Figure| (it.system, it.workload, &*it.name) == (system, workload, name);
        median(self.figures.iter().filter(matches).map(|figure| figure.value).collect())
    }
}

pub(crate) fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}

/// The text after the colon on the line of a `/proc` file that starts with `key`.
pub(crate) fn proc_field(file: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{file}")).ok()?;
    let line = text.lines().find(|line| line.starts_with(key))?;
    Some(line.split_once(':')?.1.trim().to_owned())
}

/// The same, as a number without its unit.
pub(crate) fn proc_number(file: &str, key: &str) -> Option<u64> {
    proc_field(file, key)?.split_whitespace().next()?.parse().ok()
}

pub(crate) fn hardware() -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let processor = proc_field("cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let gibibytes = proc_number("meminfo", "MemTotal").unwrap_or(0) as f64 / f64::from(1 << 20);
    format!("{cores} cores of {processor}, {gibibytes:.0} GiB")
}
