//! A consumer that is in a group and reads nothing.
//!
//! librdkafka tracks what the group gave a member apart from what the member fetches. Every
//! rebalance is answered with an empty list, which moves the protocol on and starts no fetch.

use std::sync::Arc;
use std::time::Duration;

use super::queue::Queue;
use super::{Client, Config, Owned, PartitionList, check, list, rd, take_error};
use crate::client::{Error, RDKafkaErrorCode, Result, Wake, log};

pub(crate) enum GroupEvent {
    Assigned(Vec<i32>),
    Revoked(Vec<i32>),
    Failed(Error),
}

pub(crate) struct Group {
    events: Queue,
    client: Client,
}

impl Group {
    pub(crate) fn subscribe(config: Config, topic: &str, wake: Wake) -> Result<Self> {
        const ALL_PARTITIONS: i32 = -1;
        let topics =
            PartitionList::of(topic, &[ALL_PARTITIONS], rd::RD_KAFKA_OFFSET_INVALID.into())?;
        let client = Client::consumer(config)?;
        let events =
            Queue::of_group(&client).ok_or(RDKafkaErrorCode::InvalidGroupId)?.watched(wake);
        // SAFETY: the client is live, and the list is copied.
        check(unsafe { rd::rd_kafka_subscribe(client.ptr(), topics.ptr()) })?;
        Ok(Self { events, client })
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn next_event(&self, timeout: Duration) -> Option<GroupEvent> {
        loop {
            let event = self.events.next_event(timeout)?;
            let Err(error) = event.result() else { continue };
            if event.kind() != rd::RD_KAFKA_EVENT_REBALANCE {
                return Some(GroupEvent::Failed(error));
            }
            // SAFETY: the list lives as long as the event.
            let entries =
                unsafe { list::entries(rd::rd_kafka_event_topic_partition_list(event.ptr())) };
            let mut partitions: Vec<_> = entries.iter().map(|entry| entry.partition).collect();
            partitions.sort_unstable();
            return Some(match error.code {
                RDKafkaErrorCode::AssignPartitions => GroupEvent::Assigned(partitions),
                _ => GroupEvent::Revoked(partitions),
            });
        }
    }

    pub(crate) fn answer_assignment(&self) {
        let none = PartitionList::new();
        // SAFETY: the client is live, the list is copied, and the error is ours to free.
        note(unsafe { take_error(rd::rd_kafka_incremental_assign(self.client.ptr(), none.ptr())) });
    }

    pub(crate) fn answer_revoke(&self) {
        let none = PartitionList::new();
        // SAFETY: the client is live, the list is copied, and the error is ours to free.
        note(unsafe {
            take_error(rd::rd_kafka_incremental_unassign(self.client.ptr(), none.ptr()))
        });
    }

    pub(crate) fn generation(&self) -> Option<Generation> {
        // SAFETY: the client is live, and the copy is ours and does not point into it.
        unsafe {
            let metadata = rd::rd_kafka_consumer_group_metadata(self.client.ptr());
            let metadata = Owned::new(metadata, rd::rd_kafka_consumer_group_metadata_destroy)?;
            Some(Generation(Arc::new(Metadata(metadata))))
        }
    }

    pub(crate) fn unsubscribe(&self) {
        // SAFETY: the client is live.
        note(check(unsafe { rd::rd_kafka_unsubscribe(self.client.ptr()) }).map_err(Into::into));
    }

    /// Events must be served until `is_closed`.
    pub(crate) fn begin_close(&mut self) {
        // Closing forwards the group's queue, which must not be to itself.
        let closing = Queue::new(&self.client);
        // SAFETY: client and queue are live, and the error is ours to free.
        note(unsafe {
            take_error(rd::rd_kafka_consumer_close_queue(self.client.ptr(), closing.ptr()))
        });
        self.events = closing;
    }

    pub(crate) fn is_closed(&self) -> bool {
        // SAFETY: the client is live.
        unsafe { rd::rd_kafka_consumer_closed(self.client.ptr()) != 0 }
    }
}

/// These calls fail only once the client has, which `Member::poll` reports.
fn note(result: Result<()>) {
    if let Err(error) = result {
        log::error(&error);
    }
}

/// A member's id and generation at one moment. The broker refuses offsets sent with a stale one.
#[derive(Clone)]
pub struct Generation(Arc<Metadata>);

struct Metadata(Owned<rd::rd_kafka_consumer_group_metadata_t>);

// SAFETY: it is never changed after it is made.
unsafe impl Sync for Metadata {}

impl Generation {
    /// The group's generation, or the member's epoch under KIP-848.
    pub fn number(&self) -> i32 {
        // SAFETY: the metadata is live.
        unsafe { rd::rd_kafka_consumer_group_metadata_generation_id(self.ptr()) }
    }

    pub(crate) fn has_member_id(&self) -> bool {
        // SAFETY: the metadata is live, and the id is null or a C string.
        unsafe { rd::rd_kafka_consumer_group_metadata_member_id(self.ptr()).as_ref() }
            .is_some_and(|&first| first != 0)
    }

    pub(super) fn ptr(&self) -> *const rd::rd_kafka_consumer_group_metadata_t {
        self.0.0.ptr()
    }
}

impl std::fmt::Debug for Generation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Generation").field(&self.number()).finish()
    }
}
