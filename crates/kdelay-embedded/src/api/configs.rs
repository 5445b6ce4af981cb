//! Shows and changes topics' settings. Other resources have none.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult,
};
use kafka_protocol::messages::incremental_alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, DescribeConfigsRequest, DescribeConfigsResponse,
    IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse, alter_configs_response,
};
use kafka_protocol::protocol::StrBytes;

use super::code_and_message;
use crate::broker::Broker;
use crate::topics::{Configs, DEFAULT_CONFIGS, Refusal, Topic, Topics};

const TOPIC: i8 = 2;
// Where a value comes from.
const FROM_TOPIC: i8 = 1;
const FROM_DEFAULTS: i8 = 5;
// What is done to a setting.
const SET: i8 = 0;
const DELETE: i8 = 1;

pub(super) fn describe(
    broker: &Broker,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let topics = &mut broker.lock().topics;
    let results = request.resources.into_iter().map(|asked| {
        let mut result = DescribeConfigsResult::default().with_resource_type(asked.resource_type);
        let outcome = match asked.resource_type {
            TOPIC => topics.named(&asked.resource_name).map(|it| result.configs = list(it, &asked)),
            _ => Ok(()),
        };
        (result.error_code, result.error_message) = code_and_message(outcome);
        result.with_resource_name(asked.resource_name)
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn list(topic: &Topic, asked: &DescribeConfigsResource) -> Vec<DescribeConfigsResourceResult> {
    let mut all = BTreeMap::from(DEFAULT_CONFIGS.map(|(key, value)| (key, (value, FROM_DEFAULTS))));
    all.extend(topic.configs.iter().map(|(key, value)| (&**key, (&**value, FROM_TOPIC))));
    let keys = asked.configuration_keys.as_deref().unwrap_or_default();
    all.retain(|&key, _| keys.is_empty() || keys.iter().any(|wanted| wanted == key));
    let entries = all.into_iter().map(|(key, (value, source))| {
        let entry = DescribeConfigsResourceResult::default().with_name(key.to_owned().into());
        entry.with_value(Some(value.to_owned().into())).with_config_source(source)
    });
    entries.collect()
}

/// The older request, which replaces all of a topic's settings.
pub(super) fn replace(broker: &Broker, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let topics = &mut broker.lock().topics;
    let responses = request.resources.into_iter().map(|asked| {
        let outcome =
            configs_of(topics, asked.resource_type, &asked.resource_name).map(|configs| {
                if !request.validate_only {
                    *configs = given(asked.configs.into_iter().map(|it| (it.name, it.value)));
                }
            });
        let (code, message) = code_and_message(outcome);
        alter_configs_response::AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    AlterConfigsResponse::default().with_responses(responses.collect())
}

/// The settings of a request that have a value.
pub(super) fn given(configs: impl Iterator<Item = (StrBytes, Option<StrBytes>)>) -> Configs {
    configs.filter_map(|(key, value)| Some((key.to_string(), value?.to_string()))).collect()
}

fn configs_of<'a>(
    topics: &'a mut Topics,
    resource_type: i8,
    name: &str,
) -> Result<&'a mut Configs, Refusal> {
    if resource_type != TOPIC {
        let why = "on the embedded broker only topics have settings";
        return Err((ResponseError::InvalidRequest, why.into()));
    }
    Ok(&mut topics.named(name)?.configs)
}

pub(super) fn alter(
    broker: &Broker,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let topics = &mut broker.lock().topics;
    let responses = request.resources.into_iter().map(|asked| {
        let (code, message) = code_and_message(change(topics, &asked, request.validate_only));
        AlterConfigsResourceResponse::default()
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name)
            .with_error_code(code)
            .with_error_message(message)
    });
    IncrementalAlterConfigsResponse::default().with_responses(responses.collect())
}

fn change(topics: &mut Topics, asked: &AlterConfigsResource, dry_run: bool) -> Result<(), Refusal> {
    if !asked.configs.iter().all(|it| matches!(it.config_operation, SET | DELETE)) {
        let why = "the embedded broker can set and delete a setting, but not append or subtract";
        return Err((ResponseError::InvalidRequest, why.into()));
    }
    let configs = configs_of(topics, asked.resource_type, &asked.resource_name)?;
    for config in asked.configs.iter().filter(|_| !dry_run) {
        match config.value.as_ref().filter(|_| config.config_operation == SET) {
            Some(value) => configs.insert(config.name.to_string(), value.to_string()),
            None => configs.remove(config.name.as_str()),
        };
    }
    Ok(())
}
