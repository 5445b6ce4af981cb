//! Tells whether a session is in touch with its coordinator, and how long it may fail to be.
//!
//! Invariant: a member with partitions gets at least as long as the broker gives it.

use std::time::{Duration, Instant};

use crate::client::stall::STALL_LIMIT;
use crate::client::traffic::{Api, Traffic};
use crate::client::{GroupProtocol, MemberOptions};

/// Under KIP-848 the broker sets the pace of heartbeats, by default up to 15 seconds.
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(15);

pub(super) struct Contact {
    /// It has been given an assignment, and has not lost its member id since.
    pub(super) joined: bool,
    heard_at: Instant,
}

impl Contact {
    pub(super) fn new() -> Self {
        Self { joined: false, heard_at: Instant::now() }
    }

    /// Returns whether the coordinator has answered it as a member since the last call.
    pub(super) fn update(&mut self, traffic: &Traffic, is_member: bool, now: Instant) -> bool {
        let answered = |api| traffic.answered(api);
        let heartbeat = answered(Api::Heartbeat).max(answered(Api::ConsumerGroupHeartbeat));
        let join = answered(Api::JoinGroup).max(answered(Api::SyncGroup));
        let heard = is_member && heartbeat.max(join) > Some(self.heard_at);
        if heard {
            self.heard_at = now;
        }
        // Joining again with no change of partitions is not always announced.
        self.joined = is_member && (self.joined || heard && heartbeat > join);
        heard
    }

    /// How long a stall may last. `None` while there is a good reason for it.
    pub(super) fn stall_limit(
        &self,
        traffic: &Traffic,
        options: &MemberOptions,
        owns_partitions: bool,
    ) -> Option<Duration> {
        // The broker holds these while it waits for the other members, dead ones included.
        let is_held = |api| {
            let limit = 3 * options.session_timeout + STALL_LIMIT;
            traffic.awaits(api) && traffic.sent(api).is_some_and(|at| at.elapsed() < limit)
        };
        if is_held(Api::JoinGroup) || is_held(Api::SyncGroup) {
            return None;
        }
        let keeps_session = owns_partitions || options.protocol == GroupProtocol::Consumer;
        Some(if self.joined && keeps_session { longest_silence(options) } else { STALL_LIMIT })
    }

    pub(super) fn trouble(&self, options: &MemberOptions) -> Option<String> {
        let (group, silence) = (&options.group, self.heard_at.elapsed());
        if !self.joined {
            return Some(format!("waiting to join the group {group}"));
        }
        (silence > longest_silence(options)).then(|| {
            format!("no answer from the coordinator of {group} for {} s", silence.as_secs())
        })
    }
}

fn longest_silence(options: &MemberOptions) -> Duration {
    STALL_LIMIT
        + match options.protocol {
            GroupProtocol::Classic => options.session_timeout,
            GroupProtocol::Consumer => SLOWEST_HEARTBEAT,
        }
}
