//! Commits and fetches a group's offsets.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartition, OffsetFetchResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse, TopicName,
};

use super::code;
use crate::broker::Broker;
use crate::group::{Offsets, Phase};

pub(super) fn commit(broker: &Broker, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let state = &mut *broker.lock();
    let group = state.groups.entry(request.group_id).or_default();
    // A client that assigns partitions to itself has no generation.
    let allowed = match request.generation_id_or_member_epoch {
        ..0 if group.phase() == Phase::Empty => Ok(()),
        generation => group.member_of(&request.member_id, generation).map(drop),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|asked| {
            let index = asked.partition_index;
            let result = allowed.and(state.topics.log(&topic.name, index)).map(|_| {
                let committed = (asked.committed_offset, asked.committed_metadata);
                group.offsets.insert((topic.name.clone(), index), committed)
            });
            let response = OffsetCommitResponsePartition::default().with_partition_index(index);
            response.with_error_code(code(&result))
        });
        let response = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        response.with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

pub(super) fn fetch(broker: &Broker, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let (state, none) = (broker.lock(), Offsets::new());
    let offsets = state.groups.get(&request.group_id).map_or(&none, |group| &group.offsets);
    let mut asked: BTreeMap<TopicName, Vec<i32>> = BTreeMap::new();
    match request.topics {
        Some(topics) => asked.extend(topics.into_iter().map(|it| (it.name, it.partition_indexes))),
        None => offsets.keys().cloned().for_each(|it| asked.entry(it.0).or_default().push(it.1)),
    }
    let topics = asked.into_iter().map(|(name, indexes)| {
        let partitions = indexes.into_iter().map(|index| {
            let partition = (name.clone(), index);
            let mut response = OffsetFetchResponsePartition::default().with_committed_offset(-1);
            if request.require_stable
                && state.transactions.hold_offset(&request.group_id, &partition)
            {
                response.error_code = ResponseError::UnstableOffsetCommit.code();
            } else if let Some((offset, metadata)) = offsets.get(&partition) {
                response.committed_offset = *offset;
                response.metadata = Some(metadata.clone().unwrap_or_default());
            }
            response.with_partition_index(index)
        });
        OffsetFetchResponseTopic::default().with_partitions(partitions.collect()).with_name(name)
    });
    OffsetFetchResponse::default().with_topics(topics.collect())
}
