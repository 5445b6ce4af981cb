//! Decodes a request, passes it to its handler, and encodes the response.
//!
//! Invariant: each handler is right for every version that [`SUPPORTED`] lists for it.

mod admin;
mod configs;
mod groups;
mod metadata;
mod offsets;
mod records;
mod transactions;

use std::time::Duration;

use anyhow::{Result, bail};
use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{
    Decodable, Encodable, HeaderVersion, StrBytes, decode_request_header_from_buffer,
};

use crate::broker::Broker;
use crate::topics::Refusal;

/// The oldest and newest version of each request. They stop before topic ids, batched groups and
/// the second transaction protocol, all of which clients do without.
const SUPPORTED: [(ApiKey, i16, i16); 27] = [
    // As Kafka 4 does, it lists versions below 3, or older librdkafka would not compress.
    (ApiKey::Produce, 0, 9),
    (ApiKey::Fetch, 4, 12),
    (ApiKey::ListOffsets, 1, 7),
    (ApiKey::Metadata, 0, 12),
    (ApiKey::OffsetCommit, 2, 8),
    (ApiKey::OffsetFetch, 1, 7),
    (ApiKey::FindCoordinator, 0, 3),
    (ApiKey::JoinGroup, 0, 7),
    (ApiKey::Heartbeat, 0, 4),
    (ApiKey::LeaveGroup, 0, 4),
    (ApiKey::SyncGroup, 0, 5),
    (ApiKey::DescribeGroups, 0, 5),
    (ApiKey::ListGroups, 0, 4),
    (ApiKey::ApiVersions, 0, 4),
    (ApiKey::CreateTopics, 2, 7),
    (ApiKey::DeleteTopics, 1, 5),
    (ApiKey::DeleteRecords, 0, 2),
    (ApiKey::InitProducerId, 0, 4),
    (ApiKey::AddPartitionsToTxn, 0, 3),
    (ApiKey::AddOffsetsToTxn, 0, 3),
    (ApiKey::EndTxn, 0, 3),
    (ApiKey::TxnOffsetCommit, 0, 3),
    (ApiKey::DescribeConfigs, 1, 4),
    (ApiKey::AlterConfigs, 0, 2),
    (ApiKey::CreatePartitions, 0, 3),
    (ApiKey::DeleteGroups, 0, 2),
    (ApiKey::IncrementalAlterConfigs, 0, 1),
];

/// One connection's view of the broker.
pub(crate) struct Client<'a> {
    pub(crate) broker: &'a Broker,
    /// What it is told is the broker's address.
    pub(crate) host: StrBytes,
    pub(crate) port: i32,
    pub(crate) is_service: bool,
}

/// The response with its length before it, unless the request wants none.
pub(crate) async fn answer(client: &Client<'_>, mut body: Bytes) -> Result<Option<Vec<u8>>> {
    let header = decode_request_header_from_buffer(&mut body)?;
    let (broker, version) = (client.broker, header.request_api_version);
    let supported = SUPPORTED.iter().find(|&&(key, oldest, newest)| {
        key as i16 == header.request_api_key && (oldest..=newest).contains(&version)
    });
    macro_rules! handle {
        (|$request:ident| $response:expr) => {{
            let $request = Decodable::decode(&mut body, version)?;
            encode(&header, version, &$response)
        }};
    }
    let response = match supported.map(|&(key, ..)| key) {
        Some(ApiKey::ApiVersions) => encode(&header, version, &api_versions()),
        // A newer client reads this in the oldest layout, and asks again.
        None if header.request_api_key == ApiKey::ApiVersions as i16 => {
            let refusal = ResponseError::UnsupportedVersion.code();
            encode(&header, 0, &api_versions().with_error_code(refusal))
        }
        Some(ApiKey::Metadata) => handle!(|it| metadata::metadata(client, it, version)),
        Some(ApiKey::FindCoordinator) => encode(&header, version, &metadata::coordinator(client)),
        Some(ApiKey::Produce) => {
            let response = records::produce(broker, Decodable::decode(&mut body, version)?);
            return response.map(|it| encode(&header, version, &it)).transpose();
        }
        Some(ApiKey::Fetch) => handle!(|it| records::fetch(broker, it).await),
        Some(ApiKey::ListOffsets) => handle!(|it| records::list_offsets(broker, it)),
        Some(ApiKey::DeleteRecords) => handle!(|it| records::delete(broker, it)),
        Some(ApiKey::CreateTopics) => handle!(|it| admin::create_topics(client, it)),
        Some(ApiKey::DeleteTopics) => handle!(|it| admin::delete_topics(broker, it)),
        Some(ApiKey::CreatePartitions) => handle!(|it| admin::create_partitions(broker, it)),
        Some(ApiKey::DescribeConfigs) => handle!(|it| configs::describe(broker, it)),
        Some(ApiKey::AlterConfigs) => handle!(|it| configs::replace(broker, it)),
        Some(ApiKey::IncrementalAlterConfigs) => handle!(|it| configs::alter(broker, it)),
        Some(ApiKey::JoinGroup) => handle!(|it| groups::join(broker, it, &header).await),
        Some(ApiKey::SyncGroup) => handle!(|it| groups::sync(broker, it).await),
        Some(ApiKey::Heartbeat) => handle!(|it| groups::heartbeat(broker, it)),
        Some(ApiKey::LeaveGroup) => handle!(|it| groups::leave(broker, it)),
        Some(ApiKey::ListGroups) => handle!(|it| groups::list(broker, it)),
        Some(ApiKey::DescribeGroups) => handle!(|it| groups::describe(broker, it)),
        Some(ApiKey::DeleteGroups) => handle!(|it| groups::delete(broker, it)),
        Some(ApiKey::OffsetCommit) => handle!(|it| offsets::commit(broker, it)),
        Some(ApiKey::OffsetFetch) => handle!(|it| offsets::fetch(broker, it)),
        Some(ApiKey::InitProducerId) => handle!(|it| transactions::init(broker, it)),
        Some(ApiKey::AddPartitionsToTxn) => handle!(|it| transactions::add_partitions(broker, it)),
        Some(ApiKey::AddOffsetsToTxn) => handle!(|it| transactions::add_offsets(broker, it)),
        Some(ApiKey::TxnOffsetCommit) => handle!(|it| transactions::commit_offsets(broker, it)),
        Some(ApiKey::EndTxn) => handle!(|it| transactions::end(broker, it)),
        _ => bail!("it does not support version {version} of request {}", header.request_api_key),
    };
    response.map(Some)
}

fn encode<R: Encodable + HeaderVersion>(
    request: &RequestHeader,
    version: i16,
    response: &R,
) -> Result<Vec<u8>> {
    let mut bytes = vec![0; 4];
    let header = ResponseHeader::default().with_correlation_id(request.correlation_id);
    header.encode(&mut bytes, R::header_version(version))?;
    response.encode(&mut bytes, version)?;
    let length = bytes.len() as u32 - 4;
    (&mut bytes[..4]).put_u32(length);
    Ok(bytes)
}

fn api_versions() -> ApiVersionsResponse {
    let keys = SUPPORTED.map(|(key, oldest, newest)| {
        let api = ApiVersion::default().with_api_key(key as i16);
        api.with_min_version(oldest).with_max_version(newest)
    });
    ApiVersionsResponse::default().with_api_keys(keys.into())
}

fn code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}

fn code_and_message(result: Result<(), Refusal>) -> (i16, Option<StrBytes>) {
    result.err().map_or((0, None), |(error, why)| (error.code(), Some(why.into())))
}

fn millis(count: i32) -> Duration {
    Duration::from_millis(count.try_into().unwrap_or(0))
}
