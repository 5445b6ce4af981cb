//! Membership of the consumer group, which shares out partitions and fences old owners.
//!
//! A member whose client is stuck or has failed joins again with a new one.
//!
//! Invariant: the group hears that a partition was given up only after the caller has heard it and
//! come back.

mod contact;
mod fence;
mod session;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use self::contact::Contact;
use self::fence::SelfFenceCheck;
use self::session::Session;
use super::job::Job;
use super::stall::StallDetector;
use super::{Connection, Error, Generation, GroupProtocol, MemberOptions, Rebalance};
use super::{RDKafkaErrorCode, Result, Wake};

const CHECK_EVERY: Duration = Duration::from_millis(500);

enum State {
    Live(Session, Contact),
    /// Waits for the caller to come back, and for the back-off to pass.
    Ended {
        old: Option<Session>,
        cause: String,
    },
    Rejoining {
        new: Job<Session>,
        cause: String,
    },
}

pub struct Member {
    connection: Connection,
    options: MemberOptions,
    wake: Wake,
    state: State,
    /// As the caller has been told.
    owned: BTreeSet<i32>,
    detector: StallDetector,
    self_fence: SelfFenceCheck,
    check_at: Instant,
}

impl kdelay_node::Member for Member {
    type Generation = Generation;

    /// Call it about once a second at least: five minutes without a call end the membership.
    fn poll(&mut self) -> kdelay_node::Result<Option<Rebalance>> {
        self.rejoin();
        let State::Live(session, contact) = &mut self.state else { return Ok(None) };
        let polled = session.poll();
        self.self_fence.observe(session.traffic());
        let cause = match polled {
            Ok(Some(change)) => {
                match &change {
                    Rebalance::Assigned(gained) => {
                        self.owned.extend(gained);
                        contact.joined = true;
                    }
                    Rebalance::Revoked(lost) => self.owned.retain(|it| !lost.contains(it)),
                }
                self.check_at = Instant::now();
                return Ok(Some(change));
            }
            Ok(None) => self.check(),
            Err(error) => Some(self.cause_to_rejoin(error)?),
        };
        Ok(cause.and_then(|cause| self.end(cause)))
    }

    fn generation(&self) -> Option<Generation> {
        let State::Live(session, _) = &self.state else { return None };
        session.generation()
    }

    fn trouble(&self) -> Option<String> {
        let group = &self.options.group;
        match &self.state {
            State::Live(session, contact) => {
                Some(contact.trouble(&self.options)? + &Error::suffix(session.last_error()))
            }
            State::Ended { cause, .. } | State::Rejoining { cause, .. } => {
                Some(format!("joining the group {group} with a new client: {cause}"))
            }
        }
    }

    async fn leave(self) {
        if let State::Live(session, _) = self.state {
            session.leave();
        }
    }
}

impl Member {
    pub fn join(connection: &Connection, options: MemberOptions, wake: Wake) -> Result<Self> {
        let session = Session::join(&connection.settings, &options, wake.clone())?;
        Ok(Self {
            connection: connection.clone(),
            options,
            wake,
            state: State::Live(session, Contact::new()),
            owned: BTreeSet::new(),
            detector: StallDetector::new("member"),
            self_fence: SelfFenceCheck::default(),
            check_at: Instant::now(),
        })
    }

    /// Why the client has to be replaced, if it is stuck.
    fn check(&mut self) -> Option<String> {
        let now = Instant::now();
        let State::Live(session, contact) = &mut self.state else { return None };
        if now < self.check_at {
            return None;
        }
        self.check_at = now + CHECK_EVERY;
        let was_joined = contact.joined;
        if contact.update(session.traffic(), session.is_member(), now) {
            self.detector.progress(now);
            if self.detector.is_settled() {
                self.self_fence.settled();
            }
            return None;
        }
        if was_joined && !contact.joined {
            self.self_fence.lost_touch(now);
        }
        self.detector.stalled(now..now);
        let limit =
            contact.stall_limit(session.traffic(), &self.options, !self.owned.is_empty())?;
        let cause = self.detector.stuck(limit, || self.connection.reachable());
        cause.inspect(|_| self.self_fence.lost_touch(now))
    }

    /// Gives back the errors that joining again cannot cure, and for the others a cause.
    fn cause_to_rejoin(&mut self, error: Error) -> Result<String> {
        use RDKafkaErrorCode::*;
        match error.code {
            FencedInstanceId if self.self_fence.may_be_own(Instant::now()) => {
                Ok("it was fenced, probably by a late request of its own".into())
            }
            FencedInstanceId
            | UnreleasedInstanceId
            | GroupAuthorizationFailed
            | UnsupportedAssignor
            | UnsupportedVersion
            | UnsupportedFeature => Err(error),
            _ => Ok(error.detail),
        }
    }

    fn end(&mut self, cause: String) -> Option<Rebalance> {
        let ended = State::Ended { old: None, cause: cause.clone() };
        if let State::Live(session, _) = std::mem::replace(&mut self.state, ended) {
            self.state = State::Ended { old: Some(session), cause };
        }
        (self.wake)();
        let lost = Vec::from_iter(std::mem::take(&mut self.owned));
        (!lost.is_empty()).then_some(Rebalance::Revoked(lost))
    }

    fn rejoin(&mut self) {
        match &mut self.state {
            State::Ended { old, cause } if self.detector.may_replace(Instant::now()) => {
                self.detector.replacing(&cause, Instant::now());
                let (old, cause) = (old.take(), std::mem::take(cause));
                let (settings, options) = (self.connection.settings.clone(), self.options.clone());
                let wake = self.wake.clone();
                let new = Job::spawn("kafka-rejoin", move || {
                    // The old one goes first, or it could fence the new. A static member's place
                    // is simply taken over, which spares the group a rebalance.
                    if let Some(old) = old.filter(|_| options.protocol == GroupProtocol::Consumer) {
                        old.leave();
                    }
                    Session::join(&settings, &options, wake)
                });
                self.state = State::Rejoining { new, cause };
            }
            State::Rejoining { new, .. } => match new.wait(Duration::ZERO) {
                Some(Ok(session)) => self.state = State::Live(session, Contact::new()),
                Some(Err(error)) => self.state = State::Ended { old: None, cause: error.detail },
                None => {}
            },
            _ => {}
        }
    }
}
