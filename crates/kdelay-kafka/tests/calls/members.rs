//! A member that is fenced, or that fails.

use std::time::Duration;

use kdelay_kafka::client::*;
use kdelay_node::{ErrorKind, Member as _};
use kdelay_testkit::{ApiKey, Fault, PATIENCE, eventually, eventually_some};

use crate::common::*;
use crate::fixture::*;

fn classic(link: &Link, topic: &str) -> Member {
    member(&link.connection, topic, "a", GroupProtocol::Classic)
}

#[test]
fn a_member_that_is_fenced_by_its_own_late_join_gives_up_its_partitions_and_joins_again() {
    let (link, topic) = (Link::new(), new_topic(1));
    let held = link.inject(ApiKey::JoinGroup, Fault::HoldRequest, 1);
    let mut member = classic(&link, &topic);
    assert_eq!(next_change(&mut member), Rebalance::Assigned(vec![0]));
    assert_eq!((held.strikes(), member.trouble()), (1, None));

    held.release();
    assert_eq!(next_change(&mut member), Rebalance::Revoked(vec![0]));
    assert!(member.generation().is_none());
    assert!(member.trouble().unwrap().contains("fenced"));
    assert_eq!(next_change(&mut member), Rebalance::Assigned(vec![0]));
    assert!(member.generation().is_some() && member.trouble().is_none());
}

#[test]
fn of_two_members_with_one_id_that_have_both_lost_a_join_one_is_reported() {
    let topic = new_topic(1);
    let mut members = [Link::new(), Link::new()].map(|link| {
        let lost = link.inject(ApiKey::JoinGroup, Fault::DropRequest, 1);
        let member = classic(&link, &topic);
        eventually(PATIENCE, "the first join", || lost.strikes() == 1);
        member
    });
    let error = eventually_some(2 * PATIENCE, "the report", || {
        members.iter_mut().find_map(|member| member.poll().err())
    });
    assert_eq!(error.kind, ErrorKind::InstanceIdInUse);
}

#[test]
fn a_member_joins_again_after_a_fatal_error() {
    const GROUP_ID_NOT_FOUND: i16 = 69;
    let (link, topic) = (Link::new(), new_topic(1));
    let mut member = member(&link.connection, &topic, "a", GroupProtocol::Consumer);
    assert_eq!(next_change(&mut member), Rebalance::Assigned(vec![0]));
    let _once = link.inject(ApiKey::ConsumerGroupHeartbeat, Fault::Error(GROUP_ID_NOT_FOUND), 1);
    assert_eq!(next_change(&mut member), Rebalance::Revoked(vec![0]));
    eventually(PATIENCE, "the partition", || {
        member.poll().unwrap() == Some(Rebalance::Assigned(vec![0]))
    });
}

#[test]
fn a_member_that_cannot_join_says_why() {
    const INVALID_SESSION_TIMEOUT: i16 = 26;
    let (link, topic) = (Link::new(), new_topic(1));
    let refusal = link.inject(ApiKey::JoinGroup, Fault::Error(INVALID_SESSION_TIMEOUT), u64::MAX);
    let mut member = classic(&link, &topic);
    eventually(PATIENCE, "the cause", || {
        assert_eq!(member.poll(), Ok(None));
        member.trouble().unwrap().contains("Invalid session timeout")
    });
    drop(refusal);
    assert_eq!(next_change(&mut member), Rebalance::Assigned(vec![0]));
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!((member.poll(), member.trouble()), (Ok(None), None));
}
