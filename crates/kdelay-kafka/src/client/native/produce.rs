//! Producing records, and transactions.
//!
//! Invariant: a record counts as outstanding until its report has been passed on, so a flush that
//! succeeds has seen them all.

use std::ffi::c_void;
use std::ptr;
use std::time::Duration;

use kdelay_protocol::{Header, UnixMillis};
use rdkafka::TopicPartitionList;

use super::client::Client;
use super::ffi::{Owned, millis, take_error};
use super::group::Generation;
use super::list::entries;
use super::sys::rd_kafka_vtype_t::*;
use super::sys::{
    rd_kafka_vu_s__bindgen_ty_1 as Value, rd_kafka_vu_s__bindgen_ty_1__bindgen_ty_1 as Memory, *,
};
use super::topic::Topic;
use crate::client::{RDKafkaErrorCode, Result};

pub(crate) struct ProducerRecord<'a> {
    pub(crate) partition: Option<i32>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    /// `None` for the system's time.
    pub(crate) timestamp: Option<UnixMillis>,
    /// Comes back with the report.
    pub(crate) token: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum WhenFull {
    Refuse = 0,
    Wait = RD_KAFKA_MSG_F_BLOCK as isize,
}

pub(crate) enum TxnCall {
    Init,
    Begin,
    SendOffsets(TopicPartitionList, Generation),
    Commit,
    Abort,
}

impl Topic {
    pub(crate) fn produce<'a>(
        &self,
        record: ProducerRecord<'_>,
        headers: impl Iterator<Item = Header<'a>>,
        when_full: WhenFull,
    ) -> Result<()> {
        const BY_PARTITIONER: i32 = -1;
        let ProducerRecord { partition, key, value, timestamp, token } = record;
        if partition.is_some_and(|partition| partition < 0) {
            return Err(RDKafkaErrorCode::UnknownPartition.into());
        }
        let (client, list) = (self.0.parent().ptr(), copy_headers(headers)?);
        let headers = list.as_ref().map_or(ptr::null_mut(), Owned::ptr);
        let field = |vtype, u| rd_kafka_vu_t { vtype, u };
        let fields = [
            field(RD_KAFKA_VTYPE_RKT, Value { rkt: self.0.ptr() }),
            field(RD_KAFKA_VTYPE_PARTITION, Value { i32_: partition.unwrap_or(BY_PARTITIONER) }),
            field(RD_KAFKA_VTYPE_MSGFLAGS, Value { i: RD_KAFKA_MSG_F_COPY | when_full as i32 }),
            field(RD_KAFKA_VTYPE_KEY, Value { mem: memory(key) }),
            field(RD_KAFKA_VTYPE_VALUE, Value { mem: memory(value) }),
            field(RD_KAFKA_VTYPE_TIMESTAMP, Value { i64_: timestamp.map_or(0, |it| it.0 as i64) }),
            field(RD_KAFKA_VTYPE_OPAQUE, Value { ptr: ptr::without_provenance_mut(token) }),
            field(RD_KAFKA_VTYPE_HEADERS, Value { headers }),
        ];
        // SAFETY: each value has the type that its tag names. Key and value are copied, the token
        // is never followed, and the headers change hands only on success.
        unsafe { take_error(rd_kafka_produceva(client, fields.as_ptr(), fields.len())) }?;
        std::mem::forget(list);
        Ok(())
    }

    /// Each pause and resume leaves a barrier in the partition's fetch queue, which a producer
    /// never reads, and adding one walks past all the others. Returns how many there were.
    pub(super) fn discard_barriers(&self, partition: i32) -> i32 {
        extern "C" fn ignore(_: *mut rd_kafka_message_t, _: *mut c_void) {}
        // SAFETY: the topic is live, and librdkafka frees whatever it takes from the queue.
        unsafe {
            rd_kafka_consume_callback(self.0.ptr(), partition, 0, Some(ignore), ptr::null_mut())
        }
    }
}

/// Keeps null and empty apart: an empty slice's pointer is never null.
fn memory(bytes: Option<&[u8]>) -> Memory {
    let start = bytes.map_or(ptr::null(), <[u8]>::as_ptr);
    Memory { ptr: start as *mut c_void, size: bytes.map_or(0, <[u8]>::len) }
}

fn copy_headers<'a>(
    headers: impl Iterator<Item = Header<'a>>,
) -> Result<Option<Owned<rd_kafka_headers_t>>> {
    let (room, mut copy) = (headers.size_hint().0.max(8), None);
    for (name, value) in headers {
        let [name, value] = [Some(name), value].map(memory);
        let (name_size, value_size) = (name.size as isize, value.size as isize);
        // SAFETY: the list is ours. Name and value have the sizes given, and are copied.
        unsafe {
            let list = copy.get_or_insert_with(|| Owned::allocated(rd_kafka_headers_new(room), ()));
            rd_kafka_header_add(list.ptr(), name.ptr.cast(), name_size, value.ptr, value_size)
        }
        .check()?;
    }
    Ok(copy)
}

impl Client {
    /// With reports as events, this sleeps on a condition rather than polling.
    pub(crate) fn flush(&self, timeout: Duration) -> bool {
        // SAFETY: the client is live.
        unsafe { rd_kafka_flush(self.ptr(), millis(timeout)) }.check().is_ok()
    }

    /// A producer queues the records of a paused partition, and sends none. It fails if it does not
    /// know one of them, and changes the others all the same.
    pub(crate) fn set_paused(&self, list: &mut TopicPartitionList, paused: bool) -> Result<()> {
        let call = if paused { rd_kafka_pause_partitions } else { rd_kafka_resume_partitions };
        // SAFETY: the client is live, and the list, whose elements get error codes, is ours alone.
        let known: Vec<Result<(), RDKafkaErrorCode>> = unsafe {
            call(self.ptr(), list.ptr()).check()?;
            entries(list, list.ptr()).map(|(_, result)| result.map(drop)).collect()
        };
        if !paused {
            // Opening a topic that the client does not know would fix its codec.
            for (element, _) in list.elements().iter().zip(&known).filter(|it| it.1.is_ok()) {
                Topic::new(self, element.topic(), None)?.discard_barriers(element.partition());
            }
        }
        Ok(known.into_iter().collect::<Result<(), _>>()?)
    }

    pub(crate) fn transact(&self, call: &TxnCall, timeout: Duration) -> Result<()> {
        let (client, timeout) = (self.ptr(), millis(timeout));
        // SAFETY: the client is live, the arguments are copied, and the error is ours to free.
        let result = unsafe {
            take_error(match call {
                TxnCall::Init => rd_kafka_init_transactions(client, timeout),
                TxnCall::Begin => rd_kafka_begin_transaction(client),
                TxnCall::SendOffsets(list, Generation { metadata: group, .. }) => {
                    rd_kafka_send_offsets_to_transaction(client, list.ptr(), group.ptr(), timeout)
                }
                TxnCall::Commit => rd_kafka_commit_transaction(client, timeout),
                TxnCall::Abort => rd_kafka_abort_transaction(client, timeout),
            })
        };
        // After a fatal error, calls report only the state that it left.
        result.map_err(|error| self.fatal_error().unwrap_or(error))
    }
}
