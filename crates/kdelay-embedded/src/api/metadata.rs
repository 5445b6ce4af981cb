//! Tells clients where things are, which is always here.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{
    BrokerId, FindCoordinatorResponse, MetadataRequest, MetadataResponse, TopicName,
};

use super::Client;
use crate::topics::{Topic, Topics};

const NODE: BrokerId = BrokerId(1);
/// The bits of every operation that a topic has.
const ALL_OPERATIONS: i32 = 0b1101_1111_1000;

pub(super) fn metadata(
    client: &Client,
    request: MetadataRequest,
    version: i16,
) -> MetadataResponse {
    let topics = &mut client.broker.lock().topics;
    let may_create = request.allow_auto_topic_creation;
    // Version 0 asks for all with an empty list.
    let asked = request.topics.filter(|asked| version > 0 || !asked.is_empty());
    let mut described: Vec<_> = match asked {
        Some(asked) => asked.into_iter().map(|it| find(client, topics, it, may_create)).collect(),
        None => topics.iter().map(|(name, topic)| describe(name, topic)).collect(),
    };
    if request.include_topic_authorized_operations {
        described.iter_mut().for_each(|it| it.topic_authorized_operations = ALL_OPERATIONS);
    }
    let node = MetadataResponseBroker::default().with_node_id(NODE);
    MetadataResponse::default()
        .with_brokers(vec![node.with_host(client.host.clone()).with_port(client.port)])
        .with_cluster_id(Some(client.broker.cluster_id.clone().into()))
        .with_controller_id(NODE)
        .with_topics(described)
}

fn find(
    client: &Client,
    topics: &mut Topics,
    asked: MetadataRequestTopic,
    may_create: bool,
) -> MetadataResponseTopic {
    let failed = |error: ResponseError| {
        let topic = MetadataResponseTopic::default().with_error_code(error.code());
        topic.with_name(asked.name.clone()).with_topic_id(asked.topic_id)
    };
    let Some(name) = asked.name.as_ref().filter(|_| asked.topic_id.is_nil()) else {
        let found = topics.iter().find(|(_, topic)| topic.id == asked.topic_id);
        return found
            .map_or_else(|| failed(ResponseError::UnknownTopicId), |it| describe(it.0, it.1));
    };
    let report = client.broker.on_target_created.get().filter(|_| client.is_service);
    match topics.get(name) {
        Ok(topic) => describe(name, topic),
        Err(error) if !may_create && report.is_none() => failed(error),
        Err(_) => match topics.create(name, 1) {
            Ok(topic) => {
                report.into_iter().for_each(|report| report(name));
                describe(name, topic)
            }
            Err((error, _)) => failed(error),
        },
    }
}

fn describe(name: &str, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..topic.partitions()).map(|index| {
        let partition = MetadataResponsePartition::default().with_partition_index(index);
        partition.with_leader_id(NODE).with_replica_nodes(vec![NODE]).with_isr_nodes(vec![NODE])
    });
    MetadataResponseTopic::default()
        .with_name(Some(TopicName(name.to_owned().into())))
        .with_topic_id(topic.id)
        .with_partitions(partitions.collect())
}

pub(super) fn coordinator(client: &Client) -> FindCoordinatorResponse {
    let response = FindCoordinatorResponse::default().with_error_message(None).with_node_id(NODE);
    response.with_host(client.host.clone()).with_port(client.port)
}
