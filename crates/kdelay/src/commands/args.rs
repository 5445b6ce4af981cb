//! Arguments that several commands take.

use clap::{Args, value_parser};

#[derive(Args)]
#[group(id = "message", required = true, multiple = false)]
pub(super) struct Id {
    /// The message's id
    #[arg(value_name = "ID")]
    name: Option<String>,
    /// The same, as a flag
    #[arg(long)]
    id: Option<String>,
}

impl Id {
    pub(super) fn get(self) -> String {
        self.name.or(self.id).expect("clap requires one")
    }
}

#[derive(Args)]
pub(super) struct ListLimit {
    /// How many to list
    #[arg(long, short = 'n', value_name = "N", default_value_t = 50)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    limit: u32,
    /// List every one
    #[arg(long, conflicts_with = "limit")]
    all: bool,
}

impl ListLimit {
    pub(super) fn get(&self) -> usize {
        if self.all { usize::MAX } else { self.limit as usize }
    }
}
