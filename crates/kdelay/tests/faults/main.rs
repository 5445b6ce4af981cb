//! Nothing lost, repeated or early while processes, brokers and the network fail.
//!
//! Each test proves that its fault struck. `KDELAY_TEST_SCALE=full` gives the suite in `cluster` a
//! million messages.

mod cluster;
mod end_txn;
mod jobs;
mod outages;
mod stalls;
mod unwritable_targets;

use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use kdelay_testkit::Cluster;

const KDELAY: &str = env!("CARGO_BIN_EXE_kdelay");

type Shared = LazyLock<Mutex<Cluster>>;

static ONE_BROKER: Shared = LazyLock::new(|| Cluster::builder().proxied().start().into());
static THREE_BROKERS: Shared =
    LazyLock::new(|| Cluster::builder().brokers(3).proxied().start().into());

/// A fault strikes the whole cluster, so tests take turns, and each finds it healthy.
fn take_turn(shared: &'static Shared) -> MutexGuard<'static, Cluster> {
    let kafka = shared.lock().unwrap_or_else(PoisonError::into_inner);
    kafka.proxy().heal();
    kafka.start_all();
    kafka
}
