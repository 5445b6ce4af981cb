//! The commands other than `serve`.
//!
//! Invariant: data goes to standard output, and all else to standard error.

mod bulk;
pub(crate) mod change;
pub(crate) mod dead;
pub(crate) mod demo;
pub(crate) mod dev;
pub(crate) mod doctor;
mod intake;
pub(crate) mod output;
pub(crate) mod pause;
pub(crate) mod pending;
mod remote;
pub(crate) mod send;
pub(crate) mod stats;
pub(crate) mod trace;

use clap::Args;

/// The exit code of a command that ran to its end. clap takes 2, for wrong usage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    Done = 0,
    Failed = 1,
    NotFound = 3,
    Partial = 4,
}

#[derive(Args)]
#[group(id = "message", required = true, multiple = false)]
struct Id {
    /// The message's id
    #[arg(value_name = "ID")]
    name: Option<String>,
    /// The same, as a flag
    #[arg(long)]
    id: Option<String>,
}

impl Id {
    fn get(self) -> String {
        self.name.or(self.id).expect("clap requires one")
    }
}
