//! One bounded step of a shard: turn the wheel, read payloads ahead, and work out what it waits for.

use super::gate::Wait;
use super::{Context, DiskState, Purpose, Shard};
use crate::clock::{Now, Steady};
use crate::command::Command;
use crate::targets::Targets;

/// Samples for a stream of due messages follow one another this closely, and go on this long after
/// the head is cleared, so that each batch finds a fresh one.
const SAMPLE_EVERY_MS: u64 = 2;
const SAMPLE_ON_MS: u64 = 20;
/// Announcements are in less of a hurry.
const RELAY_SAMPLE_EVERY_MS: u64 = 20;
/// How often a shard with queued messages looks at its time limits and its targets' facts.
const POLL_MS: u64 = 50;

const HELD_FOR_PAUSES: &str = "a new owner reads the ids topic to learn which targets are paused";

impl Shard {
    /// `staging_bytes` is how much it may hold ready for delivery.
    pub(crate) fn step(
        &mut self,
        staging_bytes: usize,
        targets: &mut Targets,
        cx: &mut Context<'_>,
    ) {
        let (now, between_batches) = (cx.now, self.draft.is_none());
        if between_batches {
            if let Some(cause) = &self.halt {
                cx.commands.push(Command::Halt(self.id, cause.clone()));
                (self.wake, self.draft_at, self.stalled) = (Steady::NEVER, Steady::NEVER, false);
                return;
            }
            self.resume_intake_if_room(now);
        }
        self.pause_intake_if_full();
        self.skip_needless_peeking();
        self.gate.settle(self.inbox.read_until(0), self.relay.cursor(0), now);

        let mut upkeep_at = now.steady + 1_000;
        if self.disk != DiskState::Failing {
            let piece = self.upkeep.step(&mut self.store, between_batches, cx.chores, now);
            self.send_changes(cx);
            if !piece.is_empty() {
                self.read(piece.clone(), Purpose::Move(piece), cx);
            }
            upkeep_at = self.upkeep.next_at;
        }
        if self.checkpoint_from <= now.steady {
            self.checkpoint(cx.commands);
        }
        let prepare = |message: &_| self.gate.prepare_for(message, now);
        self.timers.advance(&mut self.store, &mut self.lanes, now, prepare);
        self.stage(staging_bytes, targets, cx);

        self.wake = upkeep_at.min(self.timers.poll_timeout(&self.store, now));
        if self.unsaved && self.framed_at.is_some() {
            self.wake = self.wake.min(self.checkpoint_from);
        }
        self.plan(now);
    }

    /// Works out when a draft is worth making, and which probes the gate needs.
    fn plan(&mut self, now: Now) {
        let (mut draft_at, mut wants_sample) = (self.tidy_at(), false);
        let unsampled = self.relay.latest().is_some_and(|offset| offset >= self.gate.cleared.heard);
        let (awaits_pauses, matches_nothing) = (self.awaits_pauses(now), self.matches_nothing());
        (self.stalled, self.held) = (false, None);
        let horizon = self.timers.horizon(&self.store);
        for (_, lane) in self.lanes.iter().filter(|(topic, _)| !self.relay.is_paused(topic)) {
            let Some(head) = lane.head() else { continue };
            // A head that cannot leave yet rouses the shard when its payload or its turn comes.
            if head.due < horizon && lane.ready().is_some() {
                if head.due <= self.tried_at.min(now.wall) {
                    self.stalled = true;
                } else {
                    draft_at = draft_at.min(now.when(head.due));
                }
            }
            if awaits_pauses && head.due <= now.wall {
                self.held = self.held.max(Some((now.past(head.due), HELD_FOR_PAUSES)));
            }
            let Some(entry) = self.store.get(head.place).filter(|it| it.message.name.is_some())
            else {
                continue;
            };
            if head.due > now.wall {
                self.wake = self.wake.min(now.when(head.due));
                continue;
            }
            self.gate.prepare_for(&entry.message, now);
            wants_sample |= head.due.0 + SAMPLE_ON_MS > self.gate.cleared.own.0;
            if let Some(wait) = self.gate.cleared.wait(&entry.message, now) {
                self.held = self.held.max(Some((now.past(head.due), reason_for(wait))));
                wants_sample |= unsampled && self.gate.awaits_announcements();
            }
        }

        if !self.for_requests.reading {
            draft_at = draft_at.min(self.inbox.commit_by);
        }
        let waiting = self.relay.unapplied().next().map(|(offset, _)| offset);
        if waiting.is_some_and(|offset| offset < self.gate.cleared.heard || matches_nothing)
            && !self.for_announcements.reading
        {
            draft_at = now.steady;
        }
        if self.upkeep.snapshot_piece().is_some() {
            draft_at = now.steady;
        }
        self.draft_at = draft_at;

        self.sample_at = if self.gate.is_sampling() {
            Steady::NEVER
        } else if wants_sample {
            self.gate.sampled_at + SAMPLE_EVERY_MS
        } else if unsampled && !matches_nothing {
            self.gate.sampled_at + RELAY_SAMPLE_EVERY_MS
        } else {
            Steady::NEVER
        };
        if !self.lanes.is_empty() {
            self.wake = self.wake.min(now.steady + POLL_MS);
        }
    }
}

fn reason_for(wait: Wait) -> &'static str {
    match wait {
        Wait::Sample => {
            "a named message waits until its partition of the intake is read to the end, which a \
             backlog or a producer's open transaction delays"
        }
        Wait::CatchUp => {
            "a named message waits, up to --relay-wait, until every partition of the intake is \
             read to the end; one has no running owner, a backlog or a producer's open transaction"
        }
        Wait::CatchUpWithoutLimit => {
            "a series or an etf1 schedule waits until every partition of the intake is read to \
             the end; one has no running owner, a backlog or a producer's open transaction"
        }
    }
}
