//! Creates, grows and deletes topics.

use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_response::CreatableTopicResult;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest, CreateTopicsResponse,
    DeleteTopicsRequest, DeleteTopicsResponse,
};

use super::configs::given;
use super::{Client, code_and_message};
use crate::broker::Broker;

/// Any number of replicas is accepted, so that an application's own settings work here.
pub(super) fn create_topics(client: &Client, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let topics = &mut client.broker.lock().topics;
    let results = request.topics.into_iter().map(|asked| {
        let partitions = match asked.num_partitions {
            -1 => asked.assignments.len().max(1) as i32,
            count => count,
        };
        let mut result = CreatableTopicResult::default().with_num_partitions(partitions);
        let outcome = match request.validate_only {
            true => topics.check_new(&asked.name, partitions),
            false => topics.create(&asked.name, partitions).map(|topic| {
                topic.configs = given(asked.configs.into_iter().map(|it| (it.name, it.value)));
                topic.protected = client.is_service;
                result.topic_id = topic.id;
            }),
        };
        (result.error_code, result.error_message) = code_and_message(outcome);
        result.with_name(asked.name).with_replication_factor(1)
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

pub(super) fn create_partitions(
    broker: &Broker,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let topics = &mut broker.lock().topics;
    let results = request.topics.into_iter().map(|asked| {
        let mut grow = || {
            let has = topics.named(&asked.name)?.partitions();
            topics.check_growth(has, asked.count)?;
            if !request.validate_only {
                topics.named(&asked.name)?.grow(asked.count);
            }
            Ok(())
        };
        let (code, message) = code_and_message(grow());
        let result = CreatePartitionsTopicResult::default().with_name(asked.name);
        result.with_error_code(code).with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

pub(super) fn delete_topics(broker: &Broker, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let results = request.topic_names.into_iter().map(|name| {
        let (code, message) = code_and_message(broker.update(|state| {
            state.topics.delete(&name)?;
            state.groups.values_mut().for_each(|it| it.offsets.retain(|(of, _), _| *of != name));
            Ok(())
        }));
        let result = DeletableTopicResult::default().with_name(Some(name));
        result.with_error_code(code).with_error_message(message)
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}
