//! A consumer group of the classic protocol: its members, their rebalances and its offsets.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

use crate::broker::Result;

pub(crate) type TopicPartition = (TopicName, i32);
/// Each with its metadata.
pub(crate) type Offsets = BTreeMap<TopicPartition, (i64, Option<StrBytes>)>;

pub(crate) struct Member {
    pub(crate) instance_id: Option<StrBytes>,
    pub(crate) client_id: StrBytes,
    /// The names of its assignors, the preferred first, each with its subscription.
    pub(crate) protocols: Vec<(StrBytes, Bytes)>,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) assignment: Bytes,
    pub(crate) heard_at: Instant,
    /// It has asked to join the next generation.
    pub(crate) is_joining: bool,
}

impl Member {
    pub(crate) fn metadata(&self, protocol: &StrBytes) -> Option<Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, it)| it.clone())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    #[default]
    Empty,
    /// Since this instant.
    PreparingRebalance(Instant),
    CompletingRebalance,
    Stable,
}

impl Phase {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance(_) => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

/// What the members of one generation have agreed on.
#[derive(Default)]
pub(crate) struct Generation {
    pub(crate) id: i32,
    pub(crate) protocol_type: StrBytes,
    pub(crate) protocol: StrBytes,
    pub(crate) leader: StrBytes,
}

#[derive(Default)]
pub(crate) struct Group {
    pub(crate) offsets: Offsets,
    phase: Phase,
    generation: Generation,
    members: BTreeMap<StrBytes, Member>,
}

impl Group {
    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn generation(&self) -> &Generation {
        &self.generation
    }

    pub(crate) fn members(&self) -> &BTreeMap<StrBytes, Member> {
        &self.members
    }

    /// Finds a member that has just been heard from.
    pub(crate) fn member(&mut self, id: &StrBytes) -> Result<&mut Member> {
        let member = self.members.get_mut(id).ok_or(ResponseError::UnknownMemberId)?;
        member.heard_at = Instant::now();
        Ok(member)
    }

    /// As `member`, for a request that belongs to one generation.
    pub(crate) fn member_of(&mut self, id: &StrBytes, generation: i32) -> Result<&mut Member> {
        let is_current = generation == self.generation.id;
        let member = self.member(id)?;
        is_current.then_some(member).ok_or(ResponseError::IllegalGeneration)
    }

    /// Begins a rebalance. A static member takes the place of its earlier self.
    pub(crate) fn join(
        &mut self,
        id: StrBytes,
        protocol_type: StrBytes,
        new: Member,
    ) -> Result<()> {
        let is_same = |other_id: &StrBytes, other: &Member| {
            *other_id == id || (new.instance_id.is_some() && other.instance_id == new.instance_id)
        };
        let others = || self.members.iter().filter(|(id, it)| !is_same(id, it)).map(|it| it.1);
        let fits = shared_protocol(&new, others()).is_some()
            && (others().next().is_none() || protocol_type == self.generation.protocol_type);
        if !fits {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        self.members.retain(|id, member| !is_same(id, member));
        self.generation.protocol_type = protocol_type;
        self.members.insert(id, new);
        self.rebalance(Instant::now());
        Ok(())
    }

    /// Takes the assignments, if they are from the leader of a generation that waits for them.
    pub(crate) fn assign(&mut self, from: &StrBytes, mut assignments: BTreeMap<StrBytes, Bytes>) {
        if self.phase == Phase::CompletingRebalance && *from == self.generation.leader {
            for (id, member) in &mut self.members {
                member.assignment = assignments.remove(id).unwrap_or_default();
            }
            self.phase = Phase::Stable;
        }
    }

    /// By a member's id, or by a static member's instance id.
    pub(crate) fn leave(&mut self, id: &StrBytes, instance_id: Option<&StrBytes>) -> Result<()> {
        let leaves = |member_id: &StrBytes, member: &Member| match id.is_empty() {
            true => instance_id.is_some() && member.instance_id.as_ref() == instance_id,
            false => member_id == id,
        };
        self.remove(leaves, Instant::now()).then_some(()).ok_or(ResponseError::UnknownMemberId)
    }

    /// Removes the members that have fallen silent, or that a rebalance has waited for too long.
    pub(crate) fn expire(&mut self, now: Instant) {
        let phase = self.phase;
        let is_gone = |_: &StrBytes, member: &Member| {
            let is_late = |since: Instant| now >= since + member.rebalance_timeout;
            !member.is_joining
                && (now >= member.heard_at + member.session_timeout
                    || matches!(phase, Phase::PreparingRebalance(since) if is_late(since)))
        };
        self.remove(is_gone, now);
    }

    fn remove(&mut self, leaves: impl Fn(&StrBytes, &Member) -> bool, now: Instant) -> bool {
        let any = self.members.extract_if(.., |id, member| leaves(id, member)).count() > 0;
        if any {
            self.rebalance(now);
        }
        any
    }

    /// Waits for every member to join, and begins the next generation once they have.
    fn rebalance(&mut self, now: Instant) {
        if self.members.values().any(|member| !member.is_joining) {
            if !matches!(self.phase, Phase::PreparingRebalance(_)) {
                self.phase = Phase::PreparingRebalance(now);
            }
            return;
        }
        self.members.values_mut().for_each(|it| (it.is_joining, it.heard_at) = (false, now));
        self.generation.id += 1;
        let leader = self.members.get_key_value(&self.generation.leader);
        let Some((id, leader)) = leader.or(self.members.first_key_value()) else {
            self.phase = Phase::Empty;
            return;
        };
        self.generation.protocol =
            shared_protocol(leader, self.members.values()).unwrap_or_default();
        (self.generation.leader, self.phase) = (id.clone(), Phase::CompletingRebalance);
    }
}

/// The first of `member`'s protocols that all the `others` have.
fn shared_protocol<'a>(
    member: &Member,
    others: impl Iterator<Item = &'a Member> + Clone,
) -> Option<StrBytes> {
    let mut names = member.protocols.iter().map(|(name, _)| name);
    names.find(|name| others.clone().all(|other| other.metadata(name).is_some())).cloned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: Duration = Duration::from_secs(45);
    const REBALANCE: Duration = Duration::from_secs(10);

    fn join(group: &mut Group, id: &'static str, protocols: &[&'static str]) -> Result<()> {
        let member = Member {
            instance_id: id.split_once('@').map(|(_, instance)| instance.into()),
            client_id: StrBytes::new(),
            protocols: protocols.iter().map(|&name| (name.into(), Bytes::new())).collect(),
            session_timeout: SESSION,
            rebalance_timeout: REBALANCE,
            assignment: Bytes::new(),
            heard_at: Instant::now(),
            is_joining: true,
        };
        group.join(id.into(), "consumer".into(), member)
    }

    fn summary(group: &Group) -> (i32, &'static str, Vec<&str>) {
        (group.generation.id, group.phase.name(), group.members.keys().map(|it| &**it).collect())
    }

    #[test]
    fn a_generation_begins_when_all_have_joined_with_a_protocol_that_all_have() {
        let mut group = Group::default();
        join(&mut group, "b", &["range", "sticky"]).unwrap();
        assert_eq!(
            join(&mut group, "a", &["other"]),
            Err(ResponseError::InconsistentGroupProtocol)
        );
        join(&mut group, "a", &["sticky"]).unwrap();
        assert_eq!(summary(&group), (1, "PreparingRebalance", vec!["a", "b"]));
        join(&mut group, "b", &["range", "sticky"]).unwrap();
        assert_eq!((&*group.generation.protocol, &*group.generation.leader), ("sticky", "b"));
        group.assign(&"a".into(), BTreeMap::new());
        assert_eq!(summary(&group), (2, "CompletingRebalance", vec!["a", "b"]));
        assert_eq!(group.member_of(&"a".into(), 1).err(), Some(ResponseError::IllegalGeneration));
    }

    #[test]
    fn a_member_is_removed_when_it_is_late_or_silent_or_has_restarted() {
        let mut group = Group::default();
        ["a", "b@one"].into_iter().for_each(|id| join(&mut group, id, &["range"]).unwrap());
        group.expire(Instant::now() + REBALANCE);
        assert_eq!(summary(&group), (2, "CompletingRebalance", vec!["b@one"]));
        join(&mut group, "c@one", &["range"]).unwrap();
        assert_eq!(summary(&group), (3, "CompletingRebalance", vec!["c@one"]));
        group.expire(Instant::now() + SESSION);
        assert_eq!(summary(&group), (4, "Empty", vec![]));
    }
}
