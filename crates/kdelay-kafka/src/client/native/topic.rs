//! A client's handle on one topic, and plain metadata requests, which also refresh its cache.

use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use super::client::Client;
use super::ffi::{Owned, last_error, millis, topic_name};
use super::sys::*;
use crate::client::{RDKafkaErrorCode, Result};

#[derive(Clone)]
pub(crate) struct Topic(pub(super) Arc<Owned<rd_kafka_topic_t, Client>>);

// SAFETY: librdkafka locks a topic wherever it changes it.
unsafe impl Sync for Owned<rd_kafka_topic_t, Client> {}

pub(crate) struct Metadata {
    pub(crate) brokers: usize,
    /// Of the requested topic, by partition.
    pub(crate) has_leader: Result<Vec<bool>, RDKafkaErrorCode>,
}

impl Topic {
    /// The codec counts only if this is the client's first handle on the topic.
    pub(crate) fn new(client: &Client, name: &str, codec: Option<&CStr>) -> Result<Self> {
        let name = topic_name(name)?;
        // SAFETY: the client is live and the strings are copied. The topic takes over the copy of
        // the default settings; null stands for those settings themselves.
        let topic = unsafe {
            let settings = codec.map_or(ptr::null_mut(), |codec| {
                let settings = rd_kafka_default_topic_conf_dup(client.ptr());
                let key = c"compression.codec".as_ptr();
                _ = rd_kafka_topic_conf_set(settings, key, codec.as_ptr(), ptr::null_mut(), 0);
                settings
            });
            Owned::new(rd_kafka_topic_new(client.ptr(), name.as_ptr(), settings), client.clone())
        };
        Ok(Self(Arc::new(topic.ok_or_else(last_error)?)))
    }

    /// Requests the topic's metadata in the background.
    pub(crate) fn refresh(&self) {
        let _ = self.0.parent().metadata(Some(self), Duration::ZERO);
    }
}

impl Client {
    /// The client takes in the response even if it comes after `wait`. Give a topic if the client
    /// has any: librdkafka may let the broker create the topics that it adds to a request for none.
    pub(crate) fn metadata(&self, topic: Option<&Topic>, wait: Duration) -> Result<Metadata> {
        let (topic, mut response) = (topic.map_or(ptr::null_mut(), |it| it.0.ptr()), ptr::null());
        // SAFETY: client and topic are live. Only on success is there a response, which is ours to
        // free and is copied first. librdkafka has sorted its partitions.
        unsafe {
            rd_kafka_metadata(self.ptr(), 0, topic, &mut response, millis(wait)).check()?;
            let found = (*response).topics;
            let has_leader = |index| (*(*found).partitions.add(index)).leader >= 0;
            let has_leader = match (*response).topic_cnt {
                1 => Code::check_field(&raw const (*found).err)
                    .map(|()| (0..(*found).partition_cnt as usize).map(has_leader).collect()),
                _ => Err(RDKafkaErrorCode::UnknownTopic),
            };
            let brokers = (*response).broker_cnt as usize;
            rd_kafka_metadata_destroy(response);
            Ok(Metadata { brokers, has_leader })
        }
    }
}
