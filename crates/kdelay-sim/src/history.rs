//! What consumers and operators have seen of a run.

use kdelay_engine::Reply;
use kdelay_protocol::Event;

use crate::coverage::Coverage;
use crate::request::RawRecord;

/// A delivery or dead letter that consumers can see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// `None` for a dead letter.
    pub target: Option<String>,
    pub partition: i32,
    pub offset: u64,
    /// The brokers' clock when its producer was given the first record of its batch.
    pub at: u64,
    pub record: RawRecord,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub outputs: Vec<Output>,
    pub events: Vec<Event>,
    /// The replies to [`Sim::watch`](crate::Sim::watch).
    pub watched: Vec<Reply>,
    /// What the nodes have logged as warnings and errors.
    pub warnings: Vec<String>,
    /// Each cause that was given for halting a partition.
    pub halts: Vec<String>,
    pub coverage: Coverage,
    /// How many turns the tasks have had.
    pub turns: u64,
}
