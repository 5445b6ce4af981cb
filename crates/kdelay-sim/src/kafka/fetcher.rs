//! What a reader's client has fetched.

use kdelay_node::{Isolation, Wake};

use super::topics::Own;

/// One reader's client.
pub(crate) struct Fetcher {
    pub machine: usize,
    pub isolation: Isolation,
    pub wake: Wake,
    pub stuck: bool,
    pub cursors: Vec<Cursor>,
}

pub(crate) struct Cursor {
    pub place: (Own, i32),
    /// Tells this start of the partition from earlier ones.
    pub(super) number: u64,
    /// The client holds the offsets from `position` up to `fetched`.
    pub position: u64,
    pub fetched: u64,
    pub out_of_range: bool,
    pub(super) fetching: bool,
}
