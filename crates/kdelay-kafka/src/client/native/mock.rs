//! librdkafka's mock cluster, with one broker.

use super::{Client, Config, Owned, check, rd, text, topic_name};
use crate::client::{Error, RDKafkaErrorCode, Result};

const BROKER_ID: i32 = 1;

pub(crate) struct MockCluster {
    cluster: Owned<rd::rd_kafka_mock_cluster_t>,
    _client: Client,
}

// SAFETY: its calls take the cluster's lock, or are messages to its thread.
unsafe impl Sync for MockCluster {}

impl MockCluster {
    /// Listens on a random loopback port, but tells clients to come to `advertised_port`.
    pub(crate) fn start(advertised_port: u16) -> Result<Self> {
        let client = Client::admin(Config::new())?;
        // SAFETY: the cluster is destroyed before its client, and the host name is copied.
        let cluster = unsafe {
            let cluster = rd::rd_kafka_mock_cluster_new(client.ptr(), 1);
            let cluster =
                Owned::new(cluster, rd::rd_kafka_mock_cluster_destroy).ok_or_else(|| {
                    Error::new(RDKafkaErrorCode::Fail, "cannot start the embedded broker")
                })?;
            rd::rd_kafka_mock_set_controller_id(cluster.ptr(), BROKER_ID);
            rd::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster.ptr(), 0);
            rd::rd_kafka_mock_broker_set_host_port(
                cluster.ptr(),
                BROKER_ID,
                c"127.0.0.1".as_ptr(),
                advertised_port.into(),
            );
            cluster
        };
        Ok(Self { cluster, _client: client })
    }

    /// Where it really listens.
    pub(crate) fn address(&self) -> String {
        // SAFETY: the string lives as long as the cluster.
        unsafe { text(rd::rd_kafka_mock_cluster_bootstraps(self.cluster.ptr())) }
    }

    pub(crate) fn create_topic(&self, name: &str, partitions: i32) -> Result<()> {
        let name = topic_name(name)?;
        // SAFETY: the cluster is live, and the name is copied.
        Ok(check(unsafe {
            rd::rd_kafka_mock_topic_create(self.cluster.ptr(), name.as_ptr(), partitions, 1)
        })?)
    }
}
