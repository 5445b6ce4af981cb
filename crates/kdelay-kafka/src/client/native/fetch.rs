//! Fetches one partition into a queue of its own, with librdkafka's simple consumer, which needs no
//! group and no coordinator.
//!
//! Invariant: a message is only lent out, and is freed before the fetch lets go of its client.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::ptr;

use kdelay_protocol::{Header, Record, UnixMillis};
use rdkafka::TopicPartitionList;

use super::client::Client;
use super::ffi::{Owned, described, items, last_error};
use super::list::{entries, offset_list};
use super::queue::Queue;
use super::sys::rd_kafka_timestamp_type_t::RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME;
use super::sys::*;
use super::topic::Topic;
use crate::client::{Error, Fetched, RDKafkaErrorCode, Result, Wake, log};

const BATCH: usize = 256;

/// Fetches until it is dropped. A client may have only one for each partition.
pub(crate) struct PartitionFetch {
    /// Taken from the queue. Each pins its whole fetch buffer.
    batch: VecDeque<Owned<rd_kafka_message_t>>,
    spare_headers: Vec<Header<'static>>,
    queue: Queue,
    only_partition: TopicPartitionList,
    partition: i32,
    topic: Topic,
}

pub(crate) enum Polled<T> {
    Record(T),
    /// The partition ends at this offset, for now.
    End(u64),
    Failed(Error),
}

impl PartitionFetch {
    /// Calls `wake` whenever the queue turns non-empty.
    pub(crate) fn start(
        client: &Client,
        topic: &str,
        partition: i32,
        offset: u64,
        wake: Wake,
    ) -> Result<Self> {
        let only_partition = offset_list(topic, [(partition, offset, "")].into_iter())?;
        let (topic, queue) = (Topic::new(client, topic, None)?, Queue::new(client).waking(wake));
        let (offset, into) = (offset.cast_signed(), queue.raw.ptr());
        // SAFETY: topic and queue are live, and are kept until the fetch is stopped.
        if unsafe { rd_kafka_consume_start_queue(topic.0.ptr(), partition, offset, into) } != 0 {
            return Err(last_error());
        }
        let (batch, spare_headers) = Default::default();
        Ok(Self { batch, spare_headers, queue, only_partition, partition, topic })
    }

    pub(crate) fn topic(&self) -> &Topic {
        &self.topic
    }

    /// Takes a batch from the queue, and says whether there is anything for `next`.
    pub(crate) fn refill(&mut self) -> bool {
        let (queue, mut taken) = (self.queue.raw.ptr(), [ptr::null_mut(); BATCH]);
        // SAFETY: the array has the size given. The messages put in it are ours to free, and `drop`
        // does so while the client lives.
        unsafe {
            let count = rd_kafka_consume_batch_queue(queue, 0, taken.as_mut_ptr(), BATCH);
            let taken = &taken[..usize::try_from(count).unwrap_or(0)];
            self.batch.extend(taken.iter().map(|&message| Owned::allocated(message, ())));
        }
        !self.batch.is_empty()
    }

    /// Takes the next message of the batch, and lends it to `read` if it is a record.
    pub(crate) fn next<T>(&mut self, read: impl FnOnce(Fetched<'_>) -> T) -> Option<Polled<T>> {
        let message = self.batch.pop_front()?;
        let (raw, mut kind) = (message.ptr(), 0u32);
        // SAFETY: the message is live, and so are its bytes and its error's string. Its error code
        // and its timestamp's type are read as integers.
        let (offset, millis, key, value) = unsafe {
            let offset = u64::try_from((*raw).offset).unwrap_or(0);
            if let Err(code) = Code::check_field(&raw const (*raw).err) {
                return Some(match code {
                    RDKafkaErrorCode::PartitionEOF => Polled::End(offset),
                    _ => Polled::Failed(described(code, rd_kafka_message_errstr(raw))),
                });
            }
            let key = items(&message, (*raw).key.cast(), (*raw).key_len);
            let value = items(&message, (*raw).payload.cast(), (*raw).len);
            (offset, rd_kafka_message_timestamp(raw, (&raw mut kind).cast()), key, value)
        };
        let mut headers = recycle(std::mem::take(&mut self.spare_headers));
        match read_headers(&message, &mut headers) {
            Ok(()) | Err(RDKafkaErrorCode::NoEnt) => {}
            Err(code) => log::error(&Error::from(code).during("cannot read a record's headers")),
        }
        let returned = read(Fetched {
            offset,
            timestamp: u64::try_from(millis).ok().map(UnixMillis),
            log_append_time: kind == RD_KAFKA_TIMESTAMP_LOG_APPEND_TIME as u32,
            record: Record { key, value, headers: &headers },
        });
        self.spare_headers = recycle(headers);
        Some(Polled::Record(returned))
    }

    /// One past the last record or transaction marker taken from the queue.
    pub(crate) fn position(&mut self) -> Option<u64> {
        let list = &self.only_partition;
        // SAFETY: the client is live, and the list is ours alone.
        unsafe {
            rd_kafka_position(self.topic.0.parent().ptr(), list.ptr()).check().ok()?;
            entries(list, list.ptr()).find_map(|(_, found)| Some(found.ok()??.offset))
        }
    }
}

impl Drop for PartitionFetch {
    fn drop(&mut self) {
        self.batch.clear();
        // SAFETY: it was started, and is stopped once. This waits for no broker.
        unsafe { rd_kafka_consume_stop(self.topic.0.ptr(), self.partition) };
    }
}

/// Names are raw bytes, but librdkafka gives no length, so one with a NUL ends there.
fn read_headers<'a>(
    message: &'a Owned<rd_kafka_message_t>,
    into: &mut Vec<Header<'a>>,
) -> Result<(), RDKafkaErrorCode> {
    let (mut list, mut name, mut value, mut size) = (ptr::null_mut(), ptr::null(), ptr::null(), 0);
    // SAFETY: the list, its C strings and its values of `size` bytes live as long as the message.
    unsafe {
        rd_kafka_message_headers(message.ptr(), &mut list).check()?;
        for index in 0..rd_kafka_header_cnt(list) {
            rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size).check()?;
            into.push((CStr::from_ptr(name).to_bytes(), items(message, value.cast(), size)));
        }
    }
    Ok(())
}

/// Keeps a vector's memory while ending its borrows: an in-place `collect` reuses the allocation.
fn recycle<'new>(mut headers: Vec<Header<'_>>) -> Vec<Header<'new>> {
    headers.clear();
    headers.into_iter().map(|_| (&[][..], None)).collect()
}
