//! A consumer that is in a group and reads nothing.
//!
//! librdkafka tracks what the group gave a member apart from what the member fetches. Every
//! rebalance is acknowledged with an empty list, which moves the protocol on and starts no fetch.
//! The calls that only log their errors fail only once the client has, which its owner sees.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::{Offset, TopicPartitionList};

use super::client::Client;
use super::config::Config;
use super::ffi::{Owned, take_error, text};
use super::list::{entries, partition_list};
use super::queue::Queue;
use super::sys::*;
use crate::client::{RDKafkaErrorCode, Rebalance, Result, Wake, log};

pub(crate) struct Group(Queue);

impl Group {
    pub(crate) fn subscribe(config: Config, topic: &str, wake: Wake) -> Result<Self> {
        const ALL_PARTITIONS: i32 = -1;
        let topics = partition_list(topic, &[ALL_PARTITIONS], Offset::Invalid)?;
        let client = Client::consumer(config)?;
        let events = Queue::of_group(&client).ok_or(RDKafkaErrorCode::InvalidGroupId)?.waking(wake);
        // SAFETY: the client is live, and the list is copied.
        unsafe { rd_kafka_subscribe(client.ptr(), topics.ptr()) }.check()?;
        Ok(Self(events))
    }

    pub(crate) fn client(&self) -> &Client {
        self.0.raw.parent()
    }

    /// A rebalance, which must be acknowledged, or an error.
    pub(crate) fn next_event(&self, timeout: Duration) -> Option<Result<Rebalance>> {
        loop {
            let event = self.0.next_event(timeout)?;
            let Err(error) = event.result() else { continue };
            let change = match error.code {
                RDKafkaErrorCode::AssignPartitions => Rebalance::Assigned,
                RDKafkaErrorCode::RevokePartitions => Rebalance::Revoked,
                _ => return Some(Err(error)),
            };
            // SAFETY: the list is null or lives as long as the event.
            let list = unsafe { entries(&event, rd_kafka_event_topic_partition_list(event.ptr())) };
            let mut partitions = Vec::from_iter(list.map(|(partition, _)| partition));
            partitions.sort_unstable();
            return Some(Ok(change(partitions)));
        }
    }

    pub(crate) fn acknowledge(&self, change: &Rebalance) {
        let call = match change {
            Rebalance::Assigned(_) => rd_kafka_incremental_assign,
            Rebalance::Revoked(_) => rd_kafka_incremental_unassign,
        };
        let none = TopicPartitionList::new();
        // SAFETY: the client is live, the list is copied, and the error is ours to free.
        log::failure(unsafe { take_error(call(self.client().ptr(), none.ptr())) });
    }

    /// Whether the revoke at hand is of partitions that others may have already.
    pub(crate) fn assignment_is_lost(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { rd_kafka_assignment_lost(self.client().ptr()) != 0 }
    }

    /// `None` while it has no member id.
    pub(crate) fn generation(&self) -> Option<Generation> {
        // SAFETY: the client is live. The copy is ours, and its id is null or a C string.
        unsafe {
            let metadata = Owned::new(rd_kafka_consumer_group_metadata(self.client().ptr()), ())?;
            let id = text(rd_kafka_consumer_group_metadata_member_id(metadata.ptr()));
            let number = rd_kafka_consumer_group_metadata_generation_id(metadata.ptr());
            (!id.is_empty()).then(|| Generation { number, metadata: Arc::new(metadata) })
        }
    }

    pub(crate) fn unsubscribe(&self) {
        // SAFETY: the client is live.
        log::failure(unsafe { rd_kafka_unsubscribe(self.client().ptr()) }.check());
    }

    /// Events must be served until `is_closed`.
    pub(crate) fn begin_close(&mut self) {
        // Closing forwards the group's queue, which must not be to itself.
        let (client, closing) = (self.client().ptr(), Queue::new(self.client()));
        let queue = closing.raw.ptr();
        // SAFETY: client and queue are live, and the error is ours to free.
        log::failure(unsafe { take_error(rd_kafka_consumer_close_queue(client, queue)) });
        self.0 = closing;
    }

    pub(crate) fn is_closed(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { rd_kafka_consumer_closed(self.client().ptr()) != 0 }
    }
}

/// A member's id and generation at one moment. The broker refuses offsets sent with a stale one.
#[derive(Clone)]
pub struct Generation {
    /// The group's generation, or the member's epoch under KIP-848.
    pub(crate) number: i32,
    pub(super) metadata: Arc<Owned<rd_kafka_consumer_group_metadata_t>>,
}

// SAFETY: it is never changed after it is made.
unsafe impl Sync for Owned<rd_kafka_consumer_group_metadata_t> {}
