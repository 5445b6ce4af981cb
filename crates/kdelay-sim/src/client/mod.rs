//! The calls that a node makes to Kafka, behaving as librdkafka does, over the model of a cluster.
//!
//! Invariant: dropping a client tells the cluster nothing, so a process can be killed by dropping it.

mod broker;
mod connection;
mod member;
mod producer;
mod reader;

pub(crate) use self::broker::SimBroker;
pub(crate) use self::connection::Connection;
