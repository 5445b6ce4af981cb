//! Drives kdelay's shards with Kafka's consumer groups and transactions.

pub mod client;
pub mod embedded;
pub mod topics;
