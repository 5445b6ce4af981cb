//! What an operator does over the years, as in `docs/moving.md` and `docs/security.md`, on real brokers.

#[path = "../cli_support/mod.rs"]
mod cli_support;
mod dead_letters;
mod erasure;
mod https;
mod moves;
mod overrides;

use std::process::Command;

use cli_support::{BINARY, kdelay};
use kdelay_testkit::{Cluster, Record, Scenario, Service};

const PENDING: &str = "kdelay_pending_messages";

fn scenario(partitions: i32) -> Scenario<'static> {
    Scenario::new(BINARY, Cluster::shared(), partitions)
}

/// A command that talks to this instance.
fn ask(service: &Service, line: &str) -> Command {
    let mut command = kdelay(line);
    command.env("KDELAY_URL", service.url());
    command
}

/// A command that talks to the scenario's cluster.
fn on_kafka(scene: &Scenario, line: &str) -> Command {
    let mut command = kdelay(line);
    command.env("KDELAY_BROKERS", scene.kafka.bootstrap()).env("KDELAY_INTAKE", &scene.intake);
    command
}

fn cancel(scene: &Scenario, target: &str, id: &str) -> Record {
    Record::to(&scene.intake)
        .header("delay-target", target)
        .header("delay-id", id)
        .header("delay-op", "cancel")
}
