//! One librdkafka client's time in the group.
//!
//! Invariant: a revoke is acknowledged only by the call after the one that reported it.

use std::time::{Duration, Instant};

use crate::client::native::group::Group;
use crate::client::settings::ClientSettings;
use crate::client::traffic::Traffic;
use crate::client::{Error, Generation, GroupProtocol, MemberOptions, Rebalance};
use crate::client::{RDKafkaErrorCode, Result, Wake, log};

const EMPTY_ASSIGNMENT_WAIT: Duration = Duration::from_millis(500);
/// Under the classic protocol a partition moves in two rebalances, and librdkafka lets the member
/// that gains it join only once a second. The old owner serves it until then, rather than nobody.
const REVOKE_DELAY: Duration = Duration::from_secs(1);
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

/// Under KIP-848 librdkafka says nothing when the first assignment is empty, so that is inferred.
enum FirstAssignment {
    Joining,
    AwaitedSince(Instant),
    Reported,
}

pub(super) struct Session {
    group: Group,
    protocol: GroupProtocol,
    /// One that has not been reported yet, and when it came.
    delayed_revoke: Option<(Rebalance, Instant)>,
    pending_revoke: Option<Rebalance>,
    first_assignment: FirstAssignment,
    last_error: Option<Error>,
    wake: Wake,
}

impl Session {
    pub(super) fn join(
        settings: &ClientSettings,
        options: &MemberOptions,
        wake: Wake,
    ) -> Result<Self> {
        let group = Group::subscribe(settings.member(options)?, &options.topic, wake.clone())?;
        Ok(Self {
            group,
            protocol: options.protocol,
            delayed_revoke: None,
            pending_revoke: None,
            first_assignment: FirstAssignment::Joining,
            last_error: None,
            wake,
        })
    }

    pub(super) fn traffic(&self) -> &Traffic {
        self.group.client().traffic()
    }

    /// The latest refusal by the broker, or else the latest connection error.
    pub(super) fn last_error(&self) -> Option<Error> {
        self.last_error.clone().or_else(|| self.group.client().last_error())
    }

    /// After an error the session is of no more use.
    pub(super) fn poll(&mut self) -> Result<Option<Rebalance>> {
        if let Some(fatal) = self.group.client().fatal_error() {
            return Err(fatal);
        }
        self.acknowledge_revoke();
        while let Some(event) = self.next_event() {
            match &event {
                Ok(change @ Rebalance::Assigned(_)) => {
                    self.group.acknowledge(change);
                    (self.first_assignment, self.last_error) = (FirstAssignment::Reported, None);
                }
                Ok(revoke) => self.pending_revoke = Some(revoke.clone()),
                Err(error) if error.code == RDKafkaErrorCode::GroupAuthorizationFailed => {}
                Err(error) => {
                    log::error(self.last_error.insert(error.clone()));
                    continue;
                }
            }
            // The queue announces only its first event, and a revoke needs another call.
            (self.wake)();
            return event.map(Some);
        }
        self.group.client().fatal_error().map_or_else(|| Ok(self.infer_empty_assignment()), Err)
    }

    fn next_event(&mut self) -> Option<Result<Rebalance>> {
        if self.delayed_revoke.is_none() {
            match self.group.next_event(Duration::ZERO)? {
                Ok(revoke @ Rebalance::Revoked(_)) if self.protocol == GroupProtocol::Classic => {
                    self.delayed_revoke = Some((revoke, Instant::now()));
                }
                other => return Some(other),
            }
        }
        let is_lost = self.group.assignment_is_lost();
        let due = self.delayed_revoke.take_if(|(_, at)| is_lost || at.elapsed() >= REVOKE_DELAY);
        due.map(|(revoke, _)| Ok(revoke))
    }

    fn infer_empty_assignment(&mut self) -> Option<Rebalance> {
        match self.first_assignment {
            FirstAssignment::Joining if self.protocol == GroupProtocol::Consumer => {
                if self.is_member() {
                    self.first_assignment = FirstAssignment::AwaitedSince(Instant::now());
                }
                None
            }
            FirstAssignment::AwaitedSince(since) if since.elapsed() >= EMPTY_ASSIGNMENT_WAIT => {
                self.first_assignment = FirstAssignment::Reported;
                Some(Rebalance::Assigned(Vec::new()))
            }
            _ => None,
        }
    }

    pub(super) fn generation(&self) -> Option<Generation> {
        self.group.generation().filter(|it| it.number >= 0)
    }

    /// Under KIP-848 the first epoch is 1, and 0 is a member's while it joins.
    pub(super) fn is_member(&self) -> bool {
        self.generation().is_some_and(|it| it.number > 0)
    }

    pub(super) fn leave(mut self) {
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        self.acknowledge_revoke();
        self.delayed_revoke.take().inspect(|(revoke, _)| self.group.acknowledge(revoke));
        if self.protocol == GroupProtocol::Classic {
            // A static member sends no LeaveGroup when it closes, but does when it unsubscribes.
            self.group.unsubscribe();
            self.serve_until(deadline, |group| group.generation().is_none());
        }
        self.group.begin_close();
        self.serve_until(deadline, Group::is_closed);
    }

    fn serve_until(&self, deadline: Instant, done: impl Fn(&Group) -> bool) {
        while !done(&self.group)
            && self.group.client().fatal_error().is_none()
            && Instant::now() < deadline
        {
            if let Some(event) = self.group.next_event(Duration::from_millis(5)) {
                log::failure(event.map(|change| self.group.acknowledge(&change)));
            }
        }
    }

    fn acknowledge_revoke(&mut self) {
        if let Some(revoke) = self.pending_revoke.take() {
            self.group.acknowledge(&revoke);
        }
    }
}
