//! Admin requests, each sent once and awaited on a queue of its own.
//!
//! Invariant: librdkafka copies a request's arguments. The only event on a request's queue is its
//! response, and all that is read from that is copied before it is freed.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{CString, c_char};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::client::Client;
use super::ffi::*;
use super::list::{entries, offset_list};
use super::queue::{Queue, QueueEvent};
use super::sys::rd_kafka_AclOperation_t::*;
use super::sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
use super::sys::rd_kafka_admin_op_t::*;
use super::sys::*;
use crate::client::timeout::{GRACE, remaining};
use crate::client::{Error, PartitionInfo, RDKafkaErrorCode, Result, TopicInfo};

const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);

type Options = rd_kafka_AdminOptions_t;
/// The shape of the calls that take an array of arguments.
type ArrayCall<T> = unsafe extern "C" fn(
    *mut rd_kafka_t,
    *mut *mut T,
    usize,
    *const Options,
    *mut rd_kafka_queue_t,
);

struct AdminRequest {
    options: Owned<Options>,
    queue: Queue,
    deadline: Instant,
}

impl AdminRequest {
    fn new(client: &Client, operation: rd_kafka_admin_op_t, deadline: Instant) -> Result<Self> {
        let timeout = millis(remaining(deadline).min(LONGEST_TIMEOUT));
        // SAFETY: a new object, which keeps no pointer to the client.
        let options = unsafe {
            let raw = rd_kafka_AdminOptions_new(client.ptr(), operation);
            let options = Owned::allocated(raw, ());
            let set =
                |text, size| rd_kafka_AdminOptions_set_request_timeout(raw, timeout, text, size);
            with_errstr(set).0.check().map(|()| options)?
        };
        Ok(Self { options, queue: Queue::new(client), deadline })
    }

    /// # Safety
    /// `call` is librdkafka's function for the request's operation.
    unsafe fn send<T: Object>(&self, call: ArrayCall<T>, arguments: &[Owned<T>]) {
        let (queue, mut all) = (&self.queue.raw, Vec::from_iter(arguments.iter().map(Owned::ptr)));
        let (client, options) = (queue.parent().ptr(), self.options.ptr());
        // SAFETY: all of these are live.
        unsafe { call(client, all.as_mut_ptr(), all.len(), options, queue.ptr()) }
    }

    fn response(&self) -> Result<QueueEvent<'_>> {
        let event = self.queue.next_event(remaining(self.deadline) + GRACE);
        let event = event.ok_or(RDKafkaErrorCode::OperationTimedOut)?;
        event.result().map(|()| event)
    }

    /// # Safety
    /// `results` is librdkafka's getter for the request's operation.
    unsafe fn check_topics(
        &self,
        results: Getter<rd_kafka_event_t, rd_kafka_topic_result_t>,
    ) -> Result<()> {
        let response = self.response()?;
        // SAFETY: the results live as long as the response.
        unsafe {
            children(response.ptr(), results).into_iter().try_for_each(|result| {
                let code = rd_kafka_topic_result_error(result).check();
                code.map_err(|code| described(code, rd_kafka_topic_result_error_string(result)))
            })
        }
    }
}

/// Returns an array of pointers into its first argument, and writes its length to the second.
type Getter<P, T> = unsafe extern "C" fn(*const P, *mut usize) -> *mut *const T;

/// # Safety
/// `parent` is valid, and `get` is one of librdkafka's getters for it.
unsafe fn children<P, T>(parent: *const P, get: Getter<P, T>) -> Vec<*const T> {
    let mut count = 0;
    // SAFETY: passed on to the caller.
    let all = unsafe { items(&parent, get(parent, &mut count), count) };
    all.unwrap_or_default().iter().copied().filter(|child| !child.is_null()).collect()
}

/// # Safety
/// `new` returns an object that is the caller's to destroy, or null after writing why.
unsafe fn argument<T: Object>(new: impl FnOnce(*mut c_char, usize) -> *mut T) -> Result<Owned<T>> {
    let (pointer, message) = with_errstr(new);
    // SAFETY: passed on to the caller.
    unsafe { Owned::new(pointer, ()) }.ok_or_else(|| Error::invalid(message))
}

/// librdkafka aborts if the broker answers this with an error for the whole request, so make sure
/// first that it answers a plain metadata request. No other call tells a topic's id and rights.
pub(crate) fn describe_topics(
    client: &Client,
    topics: &[&str],
    deadline: Instant,
) -> Result<HashMap<String, Result<TopicInfo>>> {
    let names = topics.iter().map(|name| topic_name(name)).collect::<Result<Vec<_>>>()?;
    let mut names = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    let request = AdminRequest::new(client, RD_KAFKA_ADMIN_OP_DESCRIBETOPICS, deadline)?;
    let (options, queue) = (request.options.ptr(), request.queue.raw.ptr());
    // SAFETY: the module's invariant.
    unsafe {
        let topics = rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        let topics = Owned::allocated(topics, ());
        take_error(rd_kafka_AdminOptions_set_include_authorized_operations(options, 1))?;
        rd_kafka_DescribeTopics(client.ptr(), topics.ptr(), options, queue);
        let response = request.response()?;
        let read = |&topic| (text(rd_kafka_TopicDescription_name(topic)), topic_info(topic));
        Ok(children(response.ptr(), rd_kafka_DescribeTopics_result_topics)
            .iter()
            .map(read)
            .collect())
    }
}

/// # Safety
/// `topic` is valid.
unsafe fn topic_info(topic: *const rd_kafka_TopicDescription_t) -> Result<TopicInfo> {
    // SAFETY: all of these point into the description, and a null error has code 0. Operations are
    // read as integers.
    unsafe {
        let error = rd_kafka_TopicDescription_error(topic);
        let code = rd_kafka_error_code(error).check();
        code.map_err(|code| described(code, rd_kafka_error_string(error)))?;
        let id = rd_kafka_TopicDescription_topic_id(topic);
        let high = rd_kafka_Uuid_most_significant_bits(id).cast_unsigned();
        let low = rd_kafka_Uuid_least_significant_bits(id).cast_unsigned();
        let mut count = 0;
        let allowed = rd_kafka_TopicDescription_authorized_operations(topic, &mut count);
        let allowed = items(&topic, allowed.cast::<u32>(), count).unwrap_or_default();
        // Whoever got this response may describe the topic, so an empty list means "not told".
        let may = |operation| allowed.is_empty() || allowed.contains(&(operation as u32));
        let mut partitions = children(topic, rd_kafka_TopicDescription_partitions);
        partitions.sort_by_key(|&partition| rd_kafka_TopicPartitionInfo_partition(partition));
        let read = |partition| PartitionInfo {
            has_leader: !rd_kafka_TopicPartitionInfo_leader(partition).is_null(),
            in_sync: children(partition, rd_kafka_TopicPartitionInfo_isr).len(),
            replicas: children(partition, rd_kafka_TopicPartitionInfo_replicas).len(),
        };
        Ok(TopicInfo {
            id: u128::from(high) << 64 | u128::from(low),
            may_read: may(RD_KAFKA_ACL_OPERATION_READ),
            may_write: may(RD_KAFKA_ACL_OPERATION_WRITE),
            partitions: partitions.into_iter().map(read).collect(),
        })
    }
}

pub(crate) fn topic_configs(
    client: &Client,
    topics: &[&str],
    deadline: Instant,
) -> Result<HashMap<String, Result<BTreeMap<String, String>>>> {
    let names = topics.iter().map(|name| topic_name(name)).collect::<Result<Vec<_>>>()?;
    let request = AdminRequest::new(client, RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS, deadline)?;
    // SAFETY: the module's invariant.
    unsafe {
        let resource = |name: &CString| {
            Owned::allocated(
                rd_kafka_ConfigResource_new(RD_KAFKA_RESOURCE_TOPIC, name.as_ptr()),
                (),
            )
        };
        request.send(rd_kafka_DescribeConfigs, &Vec::from_iter(names.iter().map(resource)));
        let response = request.response()?;
        let pair = |it| (text(rd_kafka_ConfigEntry_name(it)), text(rd_kafka_ConfigEntry_value(it)));
        let settings = |topic| {
            rd_kafka_ConfigResource_error(topic).check()?;
            Ok(children(topic, rd_kafka_ConfigResource_configs).into_iter().map(pair).collect())
        };
        let found = children(response.ptr(), rd_kafka_DescribeConfigs_result_resources).into_iter();
        Ok(found
            .map(|topic| (text(rd_kafka_ConfigResource_name(topic)), settings(topic)))
            .collect())
    }
}

/// Runs `action` while librdkafka's main thread waits for it.
///
/// That thread fails a request with no time left by itself, and calls the queue's callback.
fn with_main_thread_held(client: &Client, deadline: Instant, action: impl FnOnce()) -> Result<()> {
    let (announce, arrived) = crossbeam_channel::bounded(1);
    let (release, released) = crossbeam_channel::bounded::<()>(0);
    let AdminRequest { options, queue, .. } =
        AdminRequest::new(client, RD_KAFKA_ADMIN_OP_DESCRIBECLUSTER, Instant::now())?;
    let queue = queue.waking(Arc::new(move || {
        let _ = announce.try_send(());
        let _ = released.recv();
    }));
    // Declared after the queue, whose drop waits for the callback.
    let _release = release;
    // SAFETY: the module's invariant.
    unsafe { rd_kafka_DescribeCluster(client.ptr(), options.ptr(), queue.raw.ptr()) };
    arrived.recv_deadline(deadline).map_err(|_| RDKafkaErrorCode::OperationTimedOut)?;
    action();
    Ok(())
}

pub(crate) fn delete_records(
    client: &Client,
    topic: &str,
    below: &[(i32, u64)],
    deadline: Instant,
) -> Result<()> {
    let list =
        offset_list(topic, below.iter().map(|&(partition, offset)| (partition, offset, "")))?;
    let request = AdminRequest::new(client, RD_KAFKA_ADMIN_OP_DELETERECORDS, deadline)?;
    // SAFETY: the module's invariant.
    unsafe {
        let records = [Owned::allocated(rd_kafka_DeleteRecords_new(list.ptr()), ())];
        // librdkafka looks up the leaders on this thread, after it has set up the timer and the
        // watch on its cache that make its main thread carry on with the request, and free it.
        with_main_thread_held(client, deadline, || request.send(rd_kafka_DeleteRecords, &records))?;
        let response = request.response()?;
        let mut results = entries(&response, rd_kafka_DeleteRecords_result_offsets(response.ptr()));
        Ok(results.try_for_each(|(_, result)| result.map(drop))?)
    }
}

pub(crate) fn create_topic(
    client: &Client,
    topic: &str,
    partitions: u32,
    replicas: Option<u16>,
    settings: &[(&str, &str)],
    deadline: Instant,
) -> Result<()> {
    const DEFAULT_REPLICATION: i32 = -1;
    let (name, count) = (topic_name(topic)?, i32::try_from(partitions).unwrap_or(i32::MAX));
    let replicas = replicas.map_or(DEFAULT_REPLICATION, i32::from);
    let request = AdminRequest::new(client, RD_KAFKA_ADMIN_OP_CREATETOPICS, deadline)?;
    // SAFETY: the module's invariant.
    unsafe {
        let new =
            |errstr, size| rd_kafka_NewTopic_new(name.as_ptr(), count, replicas, errstr, size);
        let topic = argument(new)?;
        for (key, value) in settings {
            let (key, value) = (c_string(key)?, c_string(value)?);
            rd_kafka_NewTopic_set_config(topic.ptr(), key.as_ptr(), value.as_ptr()).check()?;
        }
        request.send(rd_kafka_CreateTopics, &[topic]);
        request.check_topics(rd_kafka_CreateTopics_result_topics)
    }
}

pub(crate) fn grow_topic(client: &Client, topic: &str, to: u32, deadline: Instant) -> Result<()> {
    let name = topic_name(topic)?;
    let request = AdminRequest::new(client, RD_KAFKA_ADMIN_OP_CREATEPARTITIONS, deadline)?;
    // SAFETY: the module's invariant.
    unsafe {
        let new =
            |errstr, size| rd_kafka_NewPartitions_new(name.as_ptr(), to as usize, errstr, size);
        request.send(rd_kafka_CreatePartitions, &[argument(new)?]);
        request.check_topics(rd_kafka_CreatePartitions_result_topics)
    }
}
