//! Requests the offsets of partitions and of groups, through the calls that consumers use.
//!
//! The admin API's counterparts crash. `ListConsumerGroupOffsets` follows a null pointer when the
//! coordinator has moved, and frees its request twice after a time-out. `ListOffsets` races with
//! librdkafka's main thread when a leader is not in the cache.
//!
//! Invariant: a partition that the broker did not answer for is an error, never a value.

use std::collections::HashMap;
use std::time::Duration;

use rdkafka::Offset;

use super::client::Client;
use super::ffi::millis;
use super::list::{entries, partition_list};
use super::queue::Queue;
use super::sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE;
use super::sys::*;
use crate::client::{Committed, Error, RDKafkaErrorCode, Result};

/// One request to each leader. `Offset::End` is the high watermark, or the last stable offset for a
/// client that reads committed records.
pub(crate) fn list_offsets(
    client: &Client,
    topic: &str,
    partitions: &[i32],
    which: Offset,
    timeout: Duration,
) -> Result<HashMap<i32, u64>> {
    let found = find_offsets(client, topic, partitions, which, timeout)?.into_iter();
    found
        .map(|(partition, it)| Ok((partition, it.ok_or(RDKafkaErrorCode::OffsetNotAvailable)?)))
        .collect()
}

/// The same, where `which` may be a timestamp that a partition has no record at or after.
pub(crate) fn find_offsets(
    client: &Client,
    topic: &str,
    partitions: &[i32],
    which: Offset,
    timeout: Duration,
) -> Result<HashMap<i32, Option<u64>>> {
    let list = partition_list(topic, partitions, which)?;
    // SAFETY: the client is live, and the list is ours alone.
    let (whole, found) = unsafe {
        // Zero would mean "never time out" to the request.
        let code = rd_kafka_offsets_for_times(client.ptr(), list.ptr(), millis(timeout).max(1));
        (code.check(), Vec::from_iter(entries(&list, list.ptr())))
    };
    // With no leader at all, librdkafka says "unknown partition" whatever the partitions say.
    if whole == Err(RDKafkaErrorCode::UnknownPartition) {
        found.iter().try_for_each(|(_, result)| result.clone().map(drop))?;
    }
    whole?;
    found.into_iter().map(|(partition, it)| Ok((partition, it?.map(|it| it.offset)))).collect()
}

/// For the client's own group. They are stable if the client reads committed records.
pub(crate) fn committed(
    client: &Client,
    topic: &str,
    partitions: &[i32],
    timeout: Duration,
) -> Result<HashMap<i32, Option<Committed>>> {
    let list = partition_list(topic, partitions, Offset::Invalid)?;
    // SAFETY: the client is live, and the list is ours alone and has that many elements.
    unsafe {
        // Or a partition that the response left out would read as having no offset.
        for index in 0..list.count() {
            (*(*list.ptr()).elems.add(index)).err = RD_KAFKA_RESP_ERR_OFFSET_NOT_AVAILABLE;
        }
        rd_kafka_committed(client.ptr(), list.ptr(), millis(timeout)).check()?;
        entries(&list, list.ptr()).map(|(partition, found)| Ok((partition, found?))).collect()
    }
}

/// Takes the latest refusal to name the group's coordinator. librdkafka tells of each only once.
pub(crate) fn take_coordinator_error(client: &Client) -> Option<Error> {
    let queue = Queue::of_group(client)?;
    let events = std::iter::from_fn(|| queue.next_event(Duration::ZERO));
    events.filter_map(|event| event.result().err()).last()
}
