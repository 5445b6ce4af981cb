//! Lists of partitions with offsets.
//!
//! The `rdkafka` crate builds them. It cannot read them: it takes an element's error code as an
//! enum, and panics on metadata that is not UTF-8.

use rdkafka::{Offset, TopicPartitionList};

use super::ffi::{items, topic_name};
use super::sys::{Code, rd_kafka_topic_partition_list_t};
use crate::client::{Committed, Error, RDKafkaErrorCode, Result};

/// These partitions, all with one offset, which may be a placeholder.
pub(super) fn partition_list(
    topic: &str,
    all: &[i32],
    offset: Offset,
) -> Result<TopicPartitionList> {
    topic_name(topic)?;
    Ok(all.iter().map(|&partition| (topic.to_owned(), partition, offset)).collect())
}

/// From each partition's number, offset and metadata.
pub(crate) fn offset_list<'a>(
    topic: &str,
    offsets: impl Iterator<Item = (i32, u64, &'a str)>,
) -> Result<TopicPartitionList> {
    let mut list = partition_list(topic, &[], Offset::Invalid)?;
    for (partition, offset, metadata) in offsets {
        let mut element = list.add_partition(topic, partition);
        // It refuses negative offsets, which have special meanings such as "the end".
        let refused = |_| Error::invalid(format!("{offset} is too large for an offset"));
        element.set_offset(Offset::Offset(offset.cast_signed())).map_err(refused)?;
        if !metadata.is_empty() {
            element.set_metadata(metadata);
        }
    }
    Ok(list)
}

/// Copies out each partition with its offset, which is `None` for a placeholder.
///
/// # Safety
/// `list` is null, or is valid and unchanged while `owner` is borrowed.
pub(super) unsafe fn entries<O>(
    owner: &O,
    list: *const rd_kafka_topic_partition_list_t,
) -> impl Iterator<Item = (i32, Result<Option<Committed>, RDKafkaErrorCode>)> {
    // SAFETY: passed on to the caller.
    let count = unsafe { list.as_ref() }.map_or(0, |list| list.cnt as usize);
    // SAFETY: it has that many elements, and each one's metadata is null or has the size given.
    (0..count).map(move |index| unsafe {
        let element = (*list).elems.add(index);
        let metadata = items(owner, (*element).metadata.cast(), (*element).metadata_size);
        let metadata = String::from_utf8_lossy(metadata.unwrap_or_default()).into_owned();
        let found = u64::try_from((*element).offset).map(|offset| Committed { offset, metadata });
        ((*element).partition, Code::check_field(&raw const (*element).err).map(|()| found.ok()))
    })
}
