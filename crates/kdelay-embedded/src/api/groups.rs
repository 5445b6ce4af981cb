//! The requests of a group's members, and of those who look at groups.

use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    GroupId, HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse,
    LeaveGroupRequest, LeaveGroupResponse, ListGroupsRequest, ListGroupsResponse, RequestHeader,
    SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::{code, millis};
use crate::broker::{Broker, Result, State};
use crate::group::{Group, Member, Phase};

/// For a request that only a member may make.
fn group<'a>(state: &'a mut State, id: &GroupId) -> Result<&'a mut Group> {
    state.groups.get_mut(id).ok_or(ResponseError::UnknownMemberId)
}

pub(super) async fn join(
    broker: &Broker,
    request: JoinGroupRequest,
    header: &RequestHeader,
) -> JoinGroupResponse {
    let (group_id, is_new) = (&request.group_id, request.member_id.is_empty());
    let id = if is_new { format!("{:032x}", fastrand::u128(..)).into() } else { request.member_id };
    let member = Member {
        instance_id: request.group_instance_id,
        client_id: header.client_id.clone().unwrap_or_default(),
        protocols: request.protocols.into_iter().map(|it| (it.name, it.metadata)).collect(),
        session_timeout: millis(request.session_timeout_ms),
        rebalance_timeout: millis(request.rebalance_timeout_ms.max(request.session_timeout_ms)),
        assignment: Bytes::new(),
        heard_at: Instant::now(),
        is_joining: true,
    };
    let response = async {
        broker.update(|state| {
            let group = state.groups.entry(group_id.clone()).or_default();
            if !is_new {
                group.member(&id)?;
            }
            group.join(id.clone(), request.protocol_type, member)
        })?;
        broker
            .wait_for(|state| group(state, group_id).and_then(|it| joined(it, &id)).transpose())
            .await
    };
    response
        .await
        .unwrap_or_else(|error| JoinGroupResponse::default().with_error_code(error.code()))
}

/// `None` while the member waits for the others.
fn joined(group: &mut Group, id: &StrBytes) -> Result<Option<JoinGroupResponse>> {
    if group.member(id)?.is_joining {
        return Ok(None);
    }
    let generation = group.generation();
    let members =
        group.members().iter().filter(|_| generation.leader == *id).map(|(id, member)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_metadata(member.metadata(&generation.protocol).unwrap_or_default())
        });
    let response = JoinGroupResponse::default()
        .with_generation_id(generation.id)
        .with_protocol_type(Some(generation.protocol_type.clone()))
        .with_protocol_name(Some(generation.protocol.clone()))
        .with_leader(generation.leader.clone())
        .with_member_id(id.clone())
        .with_members(members.collect());
    Ok(Some(response))
}

pub(super) async fn sync(broker: &Broker, request: SyncGroupRequest) -> SyncGroupResponse {
    let SyncGroupRequest { group_id, generation_id, member_id, assignments, .. } = request;
    let synced = |state: &mut State| {
        let group = group(state, &group_id)?;
        let assignment = group.member_of(&member_id, generation_id)?.assignment.clone();
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(group.generation().protocol_type.clone()))
            .with_protocol_name(Some(group.generation().protocol.clone()));
        match group.phase() {
            Phase::Stable => Ok(Some(response.with_assignment(assignment))),
            Phase::CompletingRebalance => Ok(None),
            Phase::Empty | Phase::PreparingRebalance(_) => Err(ResponseError::RebalanceInProgress),
        }
    };
    let response = async {
        broker.update(|state| {
            let group = group(state, &group_id)?;
            group.member_of(&member_id, generation_id)?;
            let assignments = assignments.into_iter().map(|it| (it.member_id, it.assignment));
            group.assign(&member_id, assignments.collect());
            Ok::<(), ResponseError>(())
        })?;
        broker.wait_for(|state| synced(state).transpose()).await
    };
    response
        .await
        .unwrap_or_else(|error| SyncGroupResponse::default().with_error_code(error.code()))
}

pub(super) fn heartbeat(broker: &Broker, request: HeartbeatRequest) -> HeartbeatResponse {
    let result = group(&mut broker.lock(), &request.group_id).and_then(|group| {
        group.member_of(&request.member_id, request.generation_id)?;
        match group.phase() {
            Phase::PreparingRebalance(_) => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    });
    HeartbeatResponse::default().with_error_code(code(&result))
}

pub(super) fn leave(broker: &Broker, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leave = |id: &StrBytes, instance_id: Option<&StrBytes>| {
        code(&broker.update(|state| group(state, &request.group_id)?.leave(id, instance_id)))
    };
    // From version 3 they come as a list.
    if request.members.is_empty() {
        return LeaveGroupResponse::default().with_error_code(leave(&request.member_id, None));
    }
    let members = request.members.iter().map(|member| {
        MemberResponse::default()
            .with_error_code(leave(&member.member_id, member.group_instance_id.as_ref()))
            .with_member_id(member.member_id.clone())
            .with_group_instance_id(member.group_instance_id.clone())
    });
    LeaveGroupResponse::default().with_members(members.collect())
}

pub(super) fn list(broker: &Broker, request: ListGroupsRequest) -> ListGroupsResponse {
    let (state, phases) = (broker.lock(), request.states_filter);
    let wanted = state.groups.iter().filter(|(_, group)| {
        phases.is_empty() || phases.iter().any(|it| it.eq_ignore_ascii_case(group.phase().name()))
    });
    let groups = wanted.map(|(id, group)| {
        ListedGroup::default()
            .with_group_id(id.clone())
            .with_protocol_type(group.generation().protocol_type.clone())
            .with_group_state(group.phase().name().into())
    });
    ListGroupsResponse::default().with_groups(groups.collect())
}

pub(super) fn describe(broker: &Broker, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let state = broker.lock();
    let groups = request.groups.into_iter().map(|id| {
        let (found, described) =
            (state.groups.get(&id), DescribedGroup::default().with_group_id(id));
        let Some(group) = found else { return described.with_group_state("Dead".into()) };
        let generation = group.generation();
        let members = group.members().iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_client_id(member.client_id.clone())
                .with_member_metadata(member.metadata(&generation.protocol).unwrap_or_default())
                .with_member_assignment(member.assignment.clone())
        });
        described
            .with_group_state(group.phase().name().into())
            .with_protocol_type(generation.protocol_type.clone())
            .with_protocol_data(generation.protocol.clone())
            .with_members(members.collect())
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub(super) fn delete(broker: &Broker, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let groups = &mut broker.lock().groups;
    let results = request.groups_names.into_iter().map(|id| {
        let result = match groups.get(&id).map(Group::phase) {
            Some(Phase::Empty) => Ok(groups.remove(&id)),
            Some(_) => Err(ResponseError::NonEmptyGroup),
            None => Err(ResponseError::GroupIdNotFound),
        };
        DeletableGroupResult::default().with_group_id(id).with_error_code(code(&result))
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}
