//! librdkafka's mock cluster, with one broker. The `rdkafka` crate's cannot advertise another port.

use super::client::Client;
use super::config::Config;
use super::ffi::{Owned, text, topic_name};
use super::sys::*;
use crate::client::{Error, RDKafkaErrorCode, Result};

const BROKER_ID: i32 = 1;

pub(crate) struct MockCluster(pub(super) Owned<rd_kafka_mock_cluster_t, Client>);

// SAFETY: its calls take the cluster's lock, or are messages to its thread.
unsafe impl Sync for MockCluster {}

impl MockCluster {
    /// Listens on a random loopback port, but tells clients to come to `advertised_port`.
    pub(crate) fn start(advertised_port: u16) -> Result<Self> {
        let (client, host) = (Client::admin(Config::new())?, c"127.0.0.1".as_ptr());
        let failed = || Error::new(RDKafkaErrorCode::Fail, "cannot start the embedded broker");
        // SAFETY: a new cluster of a live client. The host name is copied.
        unsafe {
            let raw = rd_kafka_mock_cluster_new(client.ptr(), 1);
            let cluster = Owned::new(raw, client).ok_or_else(failed)?;
            rd_kafka_mock_set_controller_id(raw, BROKER_ID);
            rd_kafka_mock_group_initial_rebalance_delay_ms(raw, 0);
            rd_kafka_mock_broker_set_host_port(raw, BROKER_ID, host, advertised_port.into());
            Ok(Self(cluster))
        }
    }

    /// Where it really listens.
    pub(crate) fn address(&self) -> String {
        // SAFETY: the string lives as long as the cluster.
        unsafe { text(rd_kafka_mock_cluster_bootstraps(self.0.ptr())) }
    }

    pub(crate) fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        let (cluster, name) = (self.0.ptr(), topic_name(name)?);
        // SAFETY: the cluster is live, and the name is copied.
        Ok(unsafe { rd_kafka_mock_topic_create(cluster, name.as_ptr(), partitions, 1) }.check()?)
    }
}
