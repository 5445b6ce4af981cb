//! What a `kdelay-node` needs from the real world: librdkafka, threads, and topics that are set up.

pub mod client;
pub mod topics;

mod broker;
mod host;

pub use broker::Librdkafka;
pub use host::ThreadHost;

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
