//! What people do with a delay, as in `docs/recipes.md`, with the times shrunk to seconds.
//!
//! The tests run the `kdelay` binary against one real broker. They check deliveries, events and
//! metrics, and never a speed.

mod bursts;
mod cancels;
mod events;
mod intakes;
mod migration;
mod moves;
mod relay;
mod repeats;
mod retries;
mod series;
mod spreadsheets;
mod subscriptions;
mod times;
mod withdrawals;

use std::time::Duration;

use kdelay_testkit::{Cluster, Received, Record, Scenario, now_millis};

const KDELAY: &str = env!("CARGO_BIN_EXE_kdelay");
const PENDING: &str = "kdelay_pending_messages";
const SCHEDULED: &str = "kdelay_scheduled_total";
const DELIVERED: &str = "kdelay_delivered_total";
const CANCELLED: &str = "kdelay_cancelled_total";
const REPLACED: &str = "kdelay_replaced_total";
const DEAD_LETTERS: &str = "kdelay_dead_letters_total";

fn scenario(partitions: i32) -> Scenario<'static> {
    Scenario::new(KDELAY, Cluster::shared(), partitions)
}

/// A request about `id`, with no time yet.
fn named(scene: &Scenario, id: &str) -> Record {
    Record::to(&scene.intake).header("delay-target", &scene.target).header("delay-id", id)
}

fn cancel(scene: &Scenario, id: &str) -> Record {
    named(scene, id).header("delay-op", "cancel")
}

/// Runs `kdelay`, which must succeed, and returns its standard output.
#[track_caller]
fn command(args: &[&str]) -> String {
    let output = std::process::Command::new(KDELAY).args(args).output().unwrap();
    assert!(output.status.success(), "{args:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// For stories in which the time itself matters. `time` is in Unix milliseconds.
fn sleep_until(time: i64) {
    std::thread::sleep(Duration::from_millis((time - now_millis()).max(0) as u64));
}

fn sorted_values(records: &[Received]) -> Vec<&str> {
    let mut values: Vec<_> = records.iter().map(Received::value_text).collect();
    values.sort_unstable();
    values
}
