//! Changes a broker's responses.
//!
//! Invariant: a response with an error has none of the results that a broker leaves out then, so a
//! client that overlooks the error gives a wrong answer.

use anyhow::{Result, bail};
use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use super::Fault;
use super::wire::Request;

/// Decodes a response, lets `change` at it, and encodes it again.
fn edit<T: Decodable + Encodable + HeaderVersion>(
    packet: &[u8],
    version: i16,
    change: impl FnOnce(&mut T),
) -> Result<Vec<u8>> {
    let mut body = Bytes::copy_from_slice(&packet[4..]);
    ResponseHeader::decode(&mut body, T::header_version(version))?;
    let mut edited = packet[..packet.len() - body.len()].to_vec();
    let mut response = T::decode(&mut body, version)?;
    change(&mut response);
    response.encode(&mut edited, version)?;
    let length = (edited.len() - 4) as u32;
    edited[..4].copy_from_slice(&length.to_be_bytes());
    Ok(edited)
}

pub(super) fn hide_apis(packet: &[u8], version: i16, hidden: &[ApiKey]) -> Result<Vec<u8>> {
    edit(packet, version, |it: &mut ApiVersionsResponse| {
        it.api_keys.retain(|api| !hidden.iter().any(|&key| key as i16 == api.api_key));
    })
}

pub(super) fn apply(packet: &[u8], request: &Request, fault: Fault) -> Result<Vec<u8>> {
    let version = request.version;
    match (request.api, fault) {
        (api, Fault::Error(code)) => error(packet, api, version, code),
        (ApiKey::Metadata, _) => edit(packet, version, |it| metadata(it, fault)),
        (ApiKey::Fetch, Fault::RequestError(code)) => {
            edit(packet, version, |it: &mut FetchResponse| {
                (it.error_code, it.responses) = (code, Vec::new());
            })
        }
        (ApiKey::OffsetFetch, Fault::RequestError(code)) => {
            edit(packet, version, |it: &mut OffsetFetchResponse| {
                if it.groups.is_empty() {
                    (it.error_code, it.topics) = (code, Vec::new());
                }
                for group in &mut it.groups {
                    (group.error_code, group.topics) = (code, Vec::new());
                }
            })
        }
        (ApiKey::Produce, Fault::Throttle(millis)) => {
            edit(packet, version, |it: &mut ProduceResponse| it.throttle_time_ms = millis)
        }
        (api, _) => bail!("{fault:?} does not apply to {api:?}"),
    }
}

fn metadata(response: &mut MetadataResponse, fault: Fault) {
    if let Fault::RequestError(code) = fault {
        (response.error_code, response.topics) = (code, Vec::new());
    }
    if matches!(fault, Fault::NoBrokers | Fault::RequestError(_)) {
        (response.brokers, response.controller_id) = (Vec::new(), BrokerId(-1));
    }
    for partition in response.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
        if let Fault::LeaderEpoch(epoch) = fault {
            partition.leader_epoch = epoch;
        } else {
            const LEADER_NOT_AVAILABLE: i16 = 5;
            (partition.error_code, partition.leader_id) = (LEADER_NOT_AVAILABLE, BrokerId(-1));
        }
    }
}

fn error(packet: &[u8], api: ApiKey, version: i16, code: i16) -> Result<Vec<u8>> {
    /// `|response| entries => change`, for a response that has a code in each of its entries.
    macro_rules! each {
        ($type:ty, |$it:ident| $entries:expr, |$entry:ident| $change:expr) => {
            edit(packet, version, |$it: &mut $type| $entries.for_each(|$entry| $change))
        };
    }
    /// For a response that has one code, and nothing else that matters.
    macro_rules! only {
        ($type:ty) => {
            edit(packet, version, |it: &mut $type| *it = <$type>::default().with_error_code(code))
        };
    }
    match api {
        ApiKey::Produce => each!(
            ProduceResponse,
            |it| it.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses),
            |it| (it.error_code, it.base_offset) = (code, -1)
        ),
        ApiKey::Fetch => each!(
            FetchResponse,
            |it| it.responses.iter_mut().flat_map(|topic| &mut topic.partitions),
            |it| {
                (it.error_code, it.records) = (code, Some(Bytes::new()));
                (it.high_watermark, it.last_stable_offset, it.log_start_offset) = (-1, -1, -1);
            }
        ),
        ApiKey::ListOffsets => each!(
            ListOffsetsResponse,
            |it| it.topics.iter_mut().flat_map(|topic| &mut topic.partitions),
            |it| (it.error_code, it.offset) = (code, -1)
        ),
        ApiKey::OffsetForLeaderEpoch => each!(
            OffsetForLeaderEpochResponse,
            |it| it.topics.iter_mut().flat_map(|topic| &mut topic.partitions),
            |it| (it.error_code, it.leader_epoch, it.end_offset) = (code, -1, -1)
        ),
        ApiKey::Metadata => each!(MetadataResponse, |it| it.topics.iter_mut(), |it| {
            (it.error_code, it.partitions) = (code, Vec::new());
        }),
        ApiKey::OffsetFetch => edit(packet, version, |it: &mut OffsetFetchResponse| {
            for partition in it.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
                (partition.error_code, partition.committed_offset) = (code, -1);
            }
            let topics = it.groups.iter_mut().flat_map(|group| &mut group.topics);
            for partition in topics.flat_map(|topic| &mut topic.partitions) {
                (partition.error_code, partition.committed_offset) = (code, -1);
            }
        }),
        ApiKey::FindCoordinator => edit(packet, version, |it: &mut FindCoordinatorResponse| {
            if it.coordinators.is_empty() {
                (it.error_code, it.node_id, it.port) = (code, BrokerId(-1), -1);
            }
            for one in &mut it.coordinators {
                (one.error_code, one.node_id, one.port) = (code, BrokerId(-1), -1);
            }
        }),
        ApiKey::JoinGroup => edit(packet, version, |it: &mut JoinGroupResponse| {
            (it.error_code, it.generation_id, it.members) = (code, -1, Vec::new());
            (it.leader, it.protocol_name) = (Default::default(), Some(Default::default()));
        }),
        ApiKey::CreateTopics => {
            each!(CreateTopicsResponse, |it| it.topics.iter_mut(), |it| it.error_code = code)
        }
        ApiKey::CreatePartitions => {
            each!(CreatePartitionsResponse, |it| it.results.iter_mut(), |it| it.error_code = code)
        }
        ApiKey::DescribeConfigs => {
            each!(DescribeConfigsResponse, |it| it.results.iter_mut(), |it| {
                (it.error_code, it.configs) = (code, Vec::new());
            })
        }
        ApiKey::DeleteRecords => each!(
            DeleteRecordsResponse,
            |it| it.topics.iter_mut().flat_map(|topic| &mut topic.partitions),
            |it| (it.error_code, it.low_watermark) = (code, -1)
        ),
        ApiKey::AddPartitionsToTxn => each!(
            AddPartitionsToTxnResponse,
            |it| {
                let topics = it.results_by_topic_v3_and_below.iter_mut();
                topics.flat_map(|topic| &mut topic.results_by_partition)
            },
            |it| it.partition_error_code = code
        ),
        ApiKey::TxnOffsetCommit => each!(
            TxnOffsetCommitResponse,
            |it| it.topics.iter_mut().flat_map(|topic| &mut topic.partitions),
            |it| it.error_code = code
        ),
        // UNSUPPORTED_VERSION comes in version 0's layout, here with no list of versions.
        ApiKey::ApiVersions if code == 35 => {
            Ok([&10_u32.to_be_bytes(), &packet[4..8], &code.to_be_bytes(), &[0; 4]].concat())
        }
        ApiKey::ApiVersions => only!(ApiVersionsResponse),
        ApiKey::SaslHandshake => only!(SaslHandshakeResponse),
        ApiKey::SaslAuthenticate => only!(SaslAuthenticateResponse),
        ApiKey::SyncGroup => only!(SyncGroupResponse),
        ApiKey::Heartbeat => only!(HeartbeatResponse),
        ApiKey::LeaveGroup => only!(LeaveGroupResponse),
        ApiKey::ConsumerGroupHeartbeat => only!(ConsumerGroupHeartbeatResponse),
        ApiKey::InitProducerId => only!(InitProducerIdResponse),
        ApiKey::AddOffsetsToTxn => only!(AddOffsetsToTxnResponse),
        ApiKey::EndTxn => only!(EndTxnResponse),
        _ => bail!("the proxy cannot put an error code into a {api:?} response yet"),
    }
}
