//! Writes, reads, finds and deletes records.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::produce_request::PartitionProduceData;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, FetchRequest, FetchResponse, ListOffsetsRequest,
    ListOffsetsResponse, ProduceRequest, ProduceResponse, TopicName, TransactionalId,
};

use super::{code, millis};
use crate::batch::RecordBatch;
use crate::broker::{Broker, Result, State};
use crate::log::Log;

const READ_COMMITTED: i8 = 1;
/// Kafka's `fetch.max.bytes`.
const MOST_FETCHED_BYTES: i32 = 55 << 20;
// What a request for an offset may give in place of a timestamp.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;

/// `None` if the producer waits for no acknowledgement.
pub(super) fn produce(broker: &Broker, request: ProduceRequest) -> Option<ProduceResponse> {
    let transactional_id = request.transactional_id.unwrap_or_default();
    let topics = request.topic_data.into_iter().map(|topic| {
        let partitions = topic.partition_data.into_iter().map(|data| {
            let response = PartitionProduceResponse::default().with_index(data.index);
            let result = broker.update(|it| append(it, &transactional_id, &topic.name, data));
            let (offset, stamped) = result.unwrap_or((-1, None));
            let response = response.with_error_code(code(&result)).with_base_offset(offset);
            response.with_log_append_time_ms(stamped.unwrap_or(-1))
        });
        let response = TopicProduceResponse::default();
        response.with_partition_responses(partitions.collect()).with_name(topic.name)
    });
    Some(ProduceResponse::default().with_responses(topics.collect())).filter(|_| request.acks != 0)
}

fn append(
    state: &mut State,
    transactional_id: &TransactionalId,
    topic: &TopicName,
    data: PartitionProduceData,
) -> Result<(i64, Option<i64>)> {
    let (batch, timestamp) =
        (RecordBatch::parse(data.records.unwrap_or_default())?, state.timestamp());
    if batch.is_transactional() {
        let transaction = state.transactions.open(transactional_id, batch.producer())?;
        // No marker would follow it, and consumers would wait for ever.
        if !transaction.partitions.contains(&(topic.clone(), data.index)) {
            return Err(ResponseError::InvalidTxnState);
        }
    }
    state.topics.get(topic)?.append(data.index, batch, timestamp)
}

/// Answers as soon as there is anything, whatever minimum the consumer asks for.
pub(super) async fn fetch(broker: &Broker, request: FetchRequest) -> FetchResponse {
    let news = broker.wait_for(|state| {
        let topics = read_all(state, &request);
        let mut partitions = topics.iter().flat_map(|topic| &topic.partitions);
        let has_records = |it: &PartitionData| it.records.as_ref().is_some_and(|it| !it.is_empty());
        partitions.any(|it| it.error_code != 0 || has_records(it)).then_some(topics)
    });
    let topics = tokio::time::timeout(millis(request.max_wait_ms), news).await;
    let topics = topics.unwrap_or_else(|_| read_all(&mut broker.lock(), &request));
    FetchResponse::default().with_responses(topics)
}

fn read_all(state: &mut State, request: &FetchRequest) -> Vec<FetchableTopicResponse> {
    let committed = request.isolation_level == READ_COMMITTED;
    let mut room = request.max_bytes.clamp(1, MOST_FETCHED_BYTES) as usize;
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let log = state.topics.log(&topic.topic, asked.partition);
            let data = log.and_then(|log| read(log, asked, committed, &mut room));
            let failed = |error: ResponseError| {
                PartitionData::default().with_error_code(error.code()).with_high_watermark(-1)
            };
            data.unwrap_or_else(failed).with_partition_index(asked.partition)
        });
        let response = FetchableTopicResponse::default().with_topic(topic.topic.clone());
        response.with_partitions(partitions.collect())
    });
    topics.collect()
}

/// Takes one batch however large it is, if there is any `room` left.
fn read(
    log: &Log,
    asked: &FetchPartition,
    committed: bool,
    room: &mut usize,
) -> Result<PartitionData> {
    if !(log.start()..=log.end(false)).contains(&asked.fetch_offset) {
        return Err(ResponseError::OffsetOutOfRange);
    }
    let most = (*room).min(asked.partition_max_bytes.try_into().unwrap_or(0));
    let (mut records, mut end) = (Vec::new(), asked.fetch_offset);
    for batch in log.read(asked.fetch_offset, committed) {
        if *room == 0 || (!records.is_empty() && records.len() + batch.len() > most) {
            break;
        }
        records.extend_from_slice(batch.bytes());
        end = batch.end_offset();
    }
    *room = room.saturating_sub(records.len());
    let aborted = log.aborted(asked.fetch_offset..end).map(|(producer, first)| {
        AbortedTransaction::default().with_producer_id(producer.into()).with_first_offset(first)
    });
    Ok(PartitionData::default()
        .with_high_watermark(log.end(false))
        .with_last_stable_offset(log.end(true))
        .with_log_start_offset(log.start())
        .with_aborted_transactions(committed.then(|| aborted.collect()))
        .with_records(Some(records.into())))
}

pub(super) fn list_offsets(broker: &Broker, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let (mut state, committed) = (broker.lock(), request.isolation_level == READ_COMMITTED);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let log = state.topics.log(&topic.name, asked.partition_index);
            let found = log.map(|log| find_offset(log, asked.timestamp, committed));
            let (offset, timestamp) = found.ok().flatten().unwrap_or((-1, -1));
            ListOffsetsPartitionResponse::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code(&found))
                .with_offset(offset)
                .with_timestamp(timestamp)
        });
        let response = ListOffsetsTopicResponse::default().with_partitions(partitions.collect());
        response.with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

/// An offset and its timestamp. A search by time gives the start of a batch, so it may be early.
fn find_offset(log: &Log, timestamp: i64, committed: bool) -> Option<(i64, i64)> {
    let mut batches = log.read(log.start(), committed);
    let batch = match timestamp {
        LATEST => return Some((log.end(committed), -1)),
        EARLIEST => return Some((log.start(), -1)),
        MAX_TIMESTAMP => batches.max_by_key(|batch| batch.max_timestamp()),
        _ => batches.find(|batch| batch.max_timestamp() >= timestamp),
    };
    batch.map(|batch| (batch.base_offset().max(log.start()), batch.max_timestamp()))
}

pub(super) fn delete(broker: &Broker, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let mut state = broker.lock();
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let start = state.topics.log(&topic.name, asked.partition_index).and_then(|log| {
                let offset = if asked.offset == LATEST { log.end(false) } else { asked.offset };
                if !(0..=log.end(false)).contains(&offset) {
                    return Err(ResponseError::OffsetOutOfRange);
                }
                log.delete_before(offset);
                Ok(log.start())
            });
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code(&start))
                .with_low_watermark(start.unwrap_or(-1))
        });
        let result = DeleteRecordsTopicResult::default().with_partitions(partitions.collect());
        result.with_name(topic.name)
    });
    DeleteRecordsResponse::default().with_topics(topics.collect())
}
