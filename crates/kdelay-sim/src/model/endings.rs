//! Promises 1 to 4: when and how a message may be delivered or dead-lettered.

use kdelay_protocol::{Dialect, Event, EventKind, Reason};

use super::Model;
use super::message::{Message, Sent, origin_of};
use super::names::check_subject;
use crate::commit::{Commit, LONGEST_LEAD_MS};
use crate::coverage::{Coverage, Seen};
use crate::history::Output;
use crate::request::{Kind, RawRecord, Request};
use crate::targets::{self, Health, target};

/// How long a pause takes to be heard.
const PAUSE_MS: u64 = 500;
/// The most that Kafka's format adds to a small record.
const WIRE_OVERHEAD: usize = 80;

/// The target partition, unless any will do.
fn route(request: &Request) -> Option<i32> {
    let partitions = targets::partitions_of(request.target) as u32;
    let by_key = |key| Dialect::Kdelay.partition_for(key, partitions) as i32;
    request.partition.or(request.body.key.as_deref().map(by_key))
}

fn delivery_of(message: &Message) -> RawRecord {
    let request = &message.sent.request;
    let mut record = request.body.clone().with("delayed-due", message.due);
    record = record.with("delayed-source", message.source());
    if let Some(id) = &request.id {
        record = record.with("delayed-id", id);
    }
    record = request.tags.iter().fold(record, |record, tag| record.with("delayed-tag", tag));
    if let Kind::Retry(taken) = request.kind {
        record = record.with("delayed-attempt", taken + 1).with("delayed-target", request.target);
    }
    record
}

fn reason_of(output: &Output) -> Reason {
    let reason = output.record.header("delayed-error").and_then(|text| text.parse().ok());
    reason.unwrap_or_else(|| panic!("[dead-letter] {output:?} gives no reason"))
}

impl Model {
    pub(super) fn check_outputs(&mut self, commit: &Commit, coverage: &mut Coverage) {
        let ends = |it: &&Event| matches!(it.event, EventKind::Delivered | EventKind::DeadLettered);
        let mut events = commit.events.iter().filter(ends);
        let mut previous: Option<(_, u64)> = None;
        for output in &commit.outputs {
            let source = output.record.header("delayed-source").expect("an output has a source");
            let origin = origin_of(source);
            let event = self.has_events(&self.sent[&origin]).then(|| {
                let event = events.next().filter(|event| event.source == source);
                let delivered = output.target.as_ref().map(|_| (output.partition, output.offset));
                let event = event.filter(|event| {
                    event.partition.zip(event.offset) == delivered
                        && (event.event == EventKind::Delivered) == delivered.is_some()
                });
                event.unwrap_or_else(|| panic!("[event] none reports the end of {source}"))
            });
            if output.target.is_none() {
                self.check_dead_letter(&self.sent[&origin], output, coverage);
            }
            if self.refused.remove(&origin) {
                let refusal = self.sent[&origin].refusal;
                check!("dead-letter", Some(reason_of(output)) == refusal, "{source}: {refusal:?}");
                continue;
            }
            let message = self.pending.remove(&origin).filter(|it| it.source() == source);
            let mut message = message.unwrap_or_else(|| panic!("[twice] {source} is not pending"));
            // An occurrence that was due when the one before joined its queue may share its place.
            if let Some((_, queued_at)) =
                previous.filter(|it| it.0 == origin && message.due <= it.1)
            {
                message.queued_at = queued_at;
            }
            previous = Some((origin, message.queued_at));
            check!("misfire", !message.is_missed(commit.seal.wall), "{source} should be skipped");
            event.into_iter().for_each(|event| check_subject(event, &message));
            self.check_nothing_overlooked(&message, commit);
            self.check_fires_once(&message);
            self.check_sent_once(&message);
            check!("pause", !message.paused, "{source} is paused");
            if output.target.is_some() {
                self.check_delivery(&message, output, commit, coverage);
            } else {
                self.check_giving_up(&message, output, commit);
            }
            self.end(message, Some(output.target.is_some()), commit, coverage);
        }
        let extra = events.next();
        check!("event", extra.is_none(), "{extra:?} did not happen");
    }

    fn check_dead_letter(&self, sent: &Sent, output: &Output, coverage: &mut Coverage) {
        let mut request = sent.request.record(Dialect::Kdelay);
        if request.bytes() > self.config.max_request_bytes {
            request = RawRecord::default();
        }
        let record = &output.record;
        let intact = (&record.key, &record.value) == (&request.key, &request.value)
            && record.headers.starts_with(&request.headers)
            && record.header("delayed-error-detail").is_some();
        check!("dead-letter", intact, "{record:?} is not {request:?}");
        coverage.note(match reason_of(output) {
            Reason::InvalidRequest => Seen::DeadInvalid,
            Reason::TargetForbidden => Seen::DeadForbidden,
            Reason::TargetMissing => Seen::DeadMissing,
            Reason::TargetRejected => Seen::DeadRejected,
            Reason::TooLate => Seen::DeadTooLate,
            Reason::RetriesExhausted => Seen::DeadExhausted,
            other => panic!("[dead-letter] the model does not know {other:?}"),
        });
    }

    /// Only the guilty are dead-lettered, and only after their grace.
    fn check_giving_up(&self, message: &Message, output: &Output, commit: &Commit) {
        let (request, reason) = (&message.sent.request, reason_of(output));
        let (topic, body) = (request.target, &request.body);
        let grace_ms = self.config.target_grace.as_millis() as u64;
        let had_grace = self.latest_clock + LONGEST_LEAD_MS >= message.queued_at + grace_ms;
        let was = |health| topic == target::FLAKY && self.flaky.iter().any(|it| it.1 == health);
        let homeless = request.partition.is_some_and(|it| it >= targets::partitions_of(topic));
        let justified = match reason {
            Reason::TooLate => {
                request.max_late_ms.is_some_and(|it| commit.seal.wall > message.due + it)
            }
            Reason::TargetMissing => {
                had_grace && (topic == target::ABSENT || homeless || was(Health::Missing))
            }
            Reason::TargetForbidden => had_grace && was(Health::Denied),
            Reason::TargetRejected => {
                let bytes = delivery_of(message).bytes() + WIRE_OVERHEAD;
                targets::is_poison(topic, body.key.as_deref(), body.value.as_deref())
                    || targets::max_bytes_of(topic).is_some_and(|limit| bytes > limit)
            }
            Reason::InvalidRequest | Reason::RetriesExhausted => false,
            other => panic!("[dead-letter] the model does not know {other:?}"),
        };
        check!("innocent", justified, "{} for {topic} ended as {reason}", message.source());
        let due = output.record.header("delayed-due");
        check!(
            "dead-letter",
            due == Some(&message.due.to_string()),
            "{output:?} has the wrong due"
        );
    }

    fn check_delivery(
        &mut self,
        message: &Message,
        output: &Output,
        commit: &Commit,
        coverage: &mut Coverage,
    ) {
        let (request, source) = (&message.sent.request, message.source());
        let expected = delivery_of(message);
        check!("content", output.record == expected, "{:?} is not {expected:?}", output.record);
        let topic = output.target.as_deref().unwrap_or_default();
        let is_redirected = self.redirects.iter().any(|it| *it == (request.target, topic));
        coverage.add(Seen::Redirected, is_redirected.into());
        let routed = (topic == request.target || is_redirected)
            && route(request).is_none_or(|partition| partition == output.partition);
        check!("content", routed, "{source} went to {:?}/{}", output.target, output.partition);
        let late_ms = commit.seal.earliest_wall.saturating_sub(message.due);
        check!("max-late", request.max_late_ms.is_none_or(|it| late_ms <= it), "{source}");
        let paused_at =
            self.paused.get(request.target).map(|&at| at.max(commit.excuses.ids_unread_until));
        check!("pause", paused_at.is_none_or(|at| commit.seal.now < at + PAUSE_MS), "{source}");
        self.check_order(message, output.partition);

        coverage.note(Seen::Delivered);
        coverage.add(Seen::Spread, request.spread_ms.is_some().into());
        match request.target {
            target::ORDERS | target::SINGLE => self.check_punctual(message, commit, coverage),
            limited if target::ALL_LIMITED.contains(&limited) => {
                self.limited.entry(limited).or_default().push(commit.seal.now);
                coverage.note(Seen::RateLimited);
            }
            _ => {}
        }
        match request.kind {
            Kind::Series { .. } => coverage.note(Seen::Occurrence),
            Kind::Retry(taken) => {
                self.retries.push(Request { kind: Kind::Retry(taken + 1), ..request.clone() });
                coverage.note(Seen::Retry);
            }
            _ => {}
        }
    }

    fn check_order(&self, message: &Message, target_partition: i32) {
        let place = |it: &Message| (it.queued_at, it.sent.origin);
        let overtaken = self.shard(message.sent.origin.0).find(|other| {
            place(other) < place(message)
                && other.inserted.1 < self.commits
                && other.sent.request.target == message.sent.request.target
                && route(&other.sent.request).is_none_or(|it| it == target_partition)
        });
        let overtaken = overtaken.map(Message::source);
        check!("order", overtaken.is_none(), "{} overtook {overtaken:?}", message.source());
    }
}
