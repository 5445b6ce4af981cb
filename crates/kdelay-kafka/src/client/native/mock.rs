//! librdkafka's mock cluster, for the tests that need a broker to answer with any code at all.

use rdkafka::types::RDKafkaApiKey;

use super::client::Client;
use super::config::Config;
use super::ffi::{Owned, text};
use super::sys::*;

pub(super) struct MockCluster(Owned<rd_kafka_mock_cluster_t, Client>);

impl MockCluster {
    /// One broker, and the topic `t` with one partition.
    pub(super) fn start() -> Self {
        let client = Client::admin(Config::new()).unwrap();
        // SAFETY: a new cluster of a live client. The topic's name is copied.
        unsafe {
            let raw = rd_kafka_mock_cluster_new(client.ptr(), 1);
            let cluster = Owned::new(raw, client).unwrap();
            rd_kafka_mock_set_controller_id(raw, 1);
            rd_kafka_mock_group_initial_rebalance_delay_ms(raw, 0);
            rd_kafka_mock_topic_create(raw, c"t".as_ptr(), 1, 1);
            Self(cluster)
        }
    }

    pub(super) fn address(&self) -> String {
        // SAFETY: the string lives as long as the cluster.
        unsafe { text(rd_kafka_mock_cluster_bootstraps(self.0.ptr())) }
    }

    pub(super) fn fail_next(&self, api: RDKafkaApiKey, code: i32) {
        let (cluster, codes) = (self.0.ptr(), [code]);
        // SAFETY: the cluster is live, and copies the codes, which only C reads.
        unsafe {
            rd_kafka_mock_push_request_errors_array(cluster, api.into(), 1, codes.as_ptr().cast())
        }
    }
}
