//! What a `kdelay-node` needs from the real world: librdkafka, threads, and topics that are set up.

pub mod client;
pub mod embedded;
pub mod topics;

mod broker;
mod host;
mod service;
mod settings;

pub use kdelay_engine::{CountQuery, Counts, Cursor, Events, ListQuery, Partitioner, Pending};
pub use kdelay_node::{
    Answer, IntakeStatus, LATENESS_BUCKETS, Owner, PartitionState, QueryError, TargetStatus,
};
pub use service::{Service, StartError, pause_notice};
pub use settings::{IntakeSettings, Settings};

pub type IntakeHandle = kdelay_node::IntakeHandle<host::ThreadHost>;

/// Gives the installed recorder each metric's help text.
pub fn describe_metrics() {
    kdelay_node::describe_metrics();
    let help = "Kafka clients that were replaced because they stopped working.";
    metrics::describe_counter!(client::CLIENT_REPLACEMENTS, help);
    // So that a first increase can be seen.
    for kind in client::CLIENT_KINDS {
        metrics::counter!(client::CLIENT_REPLACEMENTS, "client" => kind).increment(0);
    }
}
