//! `kdelay stats`.

use std::io;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use kdelay_node::TargetStatus;

use super::Exit;
use super::output::{self, Table, or_dash};
use super::remote::RemoteOptions;
use crate::http::wire::{Counters, Lateness, Stats};

#[derive(Args)]
pub(crate) struct ShowStats {
    #[command(flatten)]
    remote: RemoteOptions,
}

impl ShowStats {
    pub(crate) fn run(self) -> Result<Exit> {
        let stats: Stats = self.remote.open()?.get("stats", &[])?;
        if self.remote.format.json {
            output::json_lines([&stats])?
        } else {
            print(&stats)?
        }
        Ok(output::covered(&stats.coverage))
    }
}

fn print(stats: &Stats) -> io::Result<()> {
    let Stats { intake, pending, lag, .. } = stats;
    let Counters { scheduled, delivered, cancelled, replaced, dead_letters } = stats.counters;
    let bytes = ByteSize(stats.pending_bytes);
    output::line(&format!("intake {intake}: {pending} pending ({bytes}), {lag} not read yet"))?;
    output::line(&format!(
        "since the instances started: {scheduled} scheduled, {delivered} delivered, \
         {cancelled} cancelled, {replaced} replaced, {dead_letters} dead-lettered"
    ))?;
    if let (Some(p50), Some(p99)) = (bound(&stats.lateness, 0.5), bound(&stats.lateness, 0.99)) {
        output::line(&format!("lateness: p50 {p50}, p99 {p99}"))?;
    }

    output::line("")?;
    Table::new(["INSTANCE", "URL", "STATE", ""]).print(stats.instances.iter().map(|instance| {
        let detail = instance.detail.clone().unwrap_or_default();
        [instance.instance.clone(), instance.url.clone(), instance.state.clone(), detail]
    }))?;

    output::line("")?;
    let mut table = Table::new(["PARTITION", "INSTANCE", "PENDING", "LAG", "STATE", ""]);
    table.print(stats.partitions.iter().map(|partition| {
        [
            partition.partition.to_string(),
            or_dash(partition.instance.as_ref()),
            or_dash(partition.pending),
            or_dash(partition.lag),
            partition.state.clone(),
            partition.detail.clone().unwrap_or_default(),
        ]
    }))?;

    if !stats.targets.is_empty() {
        output::line("")?;
    }
    let mut table = Table::new(["TARGET", "PENDING", "OVERDUE", "STATE"]);
    table.print(stats.targets.iter().map(|target| {
        let overdue = Duration::from_millis(target.overdue_ms);
        let overdue = or_dash((!overdue.is_zero()).then(|| output::span(overdue)));
        [target.target.clone(), target.pending.to_string(), overdue, state(target)]
    }))
}

fn bound(lateness: &Lateness, share: f64) -> Option<String> {
    let span = |seconds| Duration::try_from_secs_f64(seconds).map(output::span);
    match span(lateness.quantile(share)?) {
        Ok(bound) => Some(format!("at most {bound}")),
        Err(_) => Some(format!("over {}", span(*lateness.bounds_seconds.last()?).ok()?)),
    }
}

/// Every reason for which a target may be behind, so that one does not hide another.
fn state(target: &TargetStatus) -> String {
    let reasons = [
        target.paused.then(|| "paused".to_owned()),
        target.rate_limit.map(|rate| format!("limited to {rate}/s")),
        target.redirect.as_ref().map(|to| format!("redirected to {to}")),
        target.fault.clone(),
    ];
    let reasons: Vec<_> = reasons.into_iter().flatten().collect();
    if reasons.is_empty() { "ok".to_owned() } else { reasons.join("; ") }
}
