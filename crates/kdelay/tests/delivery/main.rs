//! The promises of delivery, checked on the `kdelay` binary against one real broker.
//!
//! No test asserts a speed. Where time matters they assert an order of events, and print the
//! figures, which `--nocapture` shows.

mod at_least_once;
mod backlog;
mod bad_requests;
mod bad_targets;
mod clients;
mod clock;
mod crowds;
mod instances;
mod limits;
mod mixed;
mod own_topics;
mod quota;
mod slips;
mod space;
mod start_and_stop;
mod timing;

use kdelay_testkit::{Cluster, Received, Scenario};

const KDELAY: &str = env!("CARGO_BIN_EXE_kdelay");
const PENDING: &str = "kdelay_pending_messages";
const OWNED: &str = "kdelay_owned_partitions";

fn scenario(partitions: i32) -> Scenario<'static> {
    Scenario::new(KDELAY, Cluster::shared(), partitions)
}

/// Checks a dead letter's reason, and that its sentence has `words`.
#[track_caller]
fn assert_dead(letter: &Received, reason: &str, words: &str) {
    let detail = letter.header("delayed-error-detail").unwrap_or_default();
    assert_eq!(letter.header("delayed-error"), Some(reason), "{detail}");
    assert!(detail.contains(words), "{words:?} is not in {detail:?}");
}
