//! The requests of idempotent and transactional producers.

use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};

use super::{code, millis};
use crate::batch::Producer;
use crate::broker::{Broker, Result, State};

pub(super) fn init(broker: &Broker, request: InitProducerIdRequest) -> InitProducerIdResponse {
    let result = broker.update(|state| {
        let Some(id) = request.transactional_id.filter(|id| !id.is_empty()) else {
            return Ok(state.transactions.new_producer());
        };
        let was = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
        let (was, timeout) = ((was.id >= 0).then_some(was), millis(request.transaction_timeout_ms));
        let (producer, left_open) = state.transactions.init(id, was, timeout)?;
        left_open.into_iter().for_each(|transaction| state.complete(transaction, false));
        Ok(producer)
    });
    let Producer { id, epoch } = result.unwrap_or(Producer { id: -1, epoch: -1 });
    let response = InitProducerIdResponse::default().with_error_code(code(&result));
    response.with_producer_id(id.into()).with_producer_epoch(epoch)
}

pub(super) fn add_partitions(
    broker: &Broker,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let (id, epoch) = (request.v3_and_below_producer_id.0, request.v3_and_below_producer_epoch);
    let (state, transactional_id) = (&mut *broker.lock(), &request.v3_and_below_transactional_id);
    let topics = request.v3_and_below_topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|&index| {
            let result = state.topics.log(&topic.name, index).and_then(|_| {
                let transaction =
                    state.transactions.begin(transactional_id, Producer { id, epoch })?;
                Ok(transaction.partitions.insert((topic.name.clone(), index)))
            });
            let response = AddPartitionsToTxnPartitionResult::default().with_partition_index(index);
            response.with_partition_error_code(code(&result))
        });
        let response = AddPartitionsToTxnTopicResult::default();
        response.with_results_by_partition(partitions.collect()).with_name(topic.name)
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
}

pub(super) fn add_offsets(
    broker: &Broker,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let code = code(&broker.lock().transactions.begin(&request.transactional_id, producer));
    AddOffsetsToTxnResponse::default().with_error_code(code)
}

pub(super) fn commit_offsets(
    broker: &Broker,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let code = code(&hold_offsets(&mut broker.lock(), &request));
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let response = TxnOffsetCommitResponsePartition::default().with_error_code(code);
            response.with_partition_index(asked.partition_index)
        });
        let response =
            TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

fn hold_offsets(state: &mut State, request: &TxnOffsetCommitRequest) -> Result<()> {
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let transaction = state.transactions.open(&request.transactional_id, producer)?;
    if request.generation_id >= 0 {
        let group = state.groups.entry(request.group_id.clone()).or_default();
        group.member_of(&request.member_id, request.generation_id)?;
    }
    let offsets = transaction.offsets.entry(request.group_id.clone()).or_default();
    for topic in &request.topics {
        offsets.extend(topic.partitions.iter().map(|it| {
            let committed = (it.committed_offset, it.committed_metadata.clone());
            ((topic.name.clone(), it.partition_index), committed)
        }));
    }
    Ok(())
}

pub(super) fn end(broker: &Broker, request: EndTxnRequest) -> EndTxnResponse {
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let result = broker.update(|state| {
        let ended = state.transactions.end(&request.transactional_id, producer)?;
        ended.into_iter().for_each(|transaction| state.complete(transaction, request.committed));
        Ok(())
    });
    EndTxnResponse::default().with_error_code(code(&result))
}
