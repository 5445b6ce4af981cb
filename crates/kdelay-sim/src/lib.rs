//! Runs real nodes against models of Kafka and of disks, on one thread and on virtual time.
//!
//! A [`Sim`] is such a cluster. Stories script one by hand; [`run_seed`] draws its settings,
//! requests and faults from a seed. Either way a simple model checks every commit by what it wrote,
//! and a broken promise panics with the name of the check that caught it.
//!
//! | modules | job |
//! |---|---|
//! | `runtime`, `host`, `machine` | Time, tasks, disks and the log. |
//! | `kafka`, `client` | The brokers, and librdkafka's way of talking to them. |
//! | `sim`, `processes`, `users`, `faults`, `slips`, `releases` | What can be done to a cluster. |
//! | `observer`, `commit`, `model`, `last_copy`, `settle` | The checks. |
//! | `chaos` | What a seed draws. |
//!
//! Invariant: a run depends on its seed alone.

/// Panics with the check's name in brackets.
macro_rules! check {
    ($name:literal, $holds:expr, $($why:tt)+) => {
        assert!($holds, "[{}] {}", $name, format_args!($($why)+))
    };
}

/// Prints a line, if this run is traced.
macro_rules! trace {
    ($($what:tt)+) => {
        if $crate::runtime::logging::is_tracing() {
            $crate::runtime::logging::print(format_args!($($what)+));
        }
    };
}

mod chaos;
mod client;
mod commit;
mod coverage;
mod excuses;
mod faults;
mod history;
mod host;
mod kafka;
mod last_copy;
mod machine;
mod model;
mod observer;
mod processes;
mod releases;
mod request;
mod runtime;
mod settle;
mod setup;
mod sim;
mod slips;
mod targets;
mod users;

pub use chaos::{Failure, run_seed};
pub use coverage::{Coverage, Seen};
pub use history::{History, Output};
pub use request::{Kind, RawRecord, Request, Selection, When};
pub use runtime::clock::START;
pub use setup::{Setup, pick};
pub use sim::Sim;
pub use slips::Slip;
pub use targets::{Health, target};
