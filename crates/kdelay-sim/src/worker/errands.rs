//! Carries out the engine's commands, each after a delay.
//!
//! An answer is taken when it is asked for and handed over later, so it is as stale as it may be.

use kdelay_engine::{Command, GroupBarrierResult, Reply, TopicMetadata};
use kdelay_slotlog::{IdsOffset, IntakeOffset, LogOffset};

use super::Worker;
use crate::coverage::Seen;
use crate::world::World;

const CATCH_UP_POLL_MS: u64 = 15;
const LONGEST_CATCH_UP_MS: u64 = 1_000;
/// How long a DeleteRecords can be on its way, which may be into the next owner's time.
const SLOW_TRIM_MS: u64 = 1_000;

pub(super) enum Errand {
    Sampled(Option<Vec<IntakeOffset>>),
    CatchUp { ends: Vec<IntakeOffset>, deadline: u64 },
    GroupBarrierResult(GroupBarrierResult),
    Described(Vec<Option<TopicMetadata>>),
    Trim(i32, LogOffset),
}

fn probe_succeeds(world: &mut World) -> bool {
    let fails = world.unlucky();
    if fails {
        world.trouble(Seen::FailedProbe);
    }
    !fails
}

impl Worker {
    /// Returns whether there was any command.
    pub(super) fn dispatch(&mut self, world: &mut World) -> bool {
        let commands = self.engine.take_commands();
        let any = !commands.is_empty();
        for command in commands {
            let mut at = world.soon();
            let errand = match command {
                Command::Disk(id, op) => {
                    self.caches
                        .get_mut(&id.partition)
                        .expect("a shard has a cache")
                        .push(at, id, op);
                    continue;
                }
                Command::Reply { token, partition, reply } => {
                    self.check_reply(token, partition, &reply, world);
                    continue;
                }
                Command::Halt(id, cause) => {
                    self.halt_in_service(id.partition, cause, world);
                    continue;
                }
                Command::Warn(warning) => {
                    world.trace(format_args!("worker {}: {warning}", self.index));
                    world.history.warnings.push(warning);
                    continue;
                }
                Command::FetchEndOffsets(partitions) => {
                    let end = |&it: &i32| IntakeOffset(world.kafka.partition(it).intake.end());
                    let ends = partitions.iter().map(end).collect();
                    Errand::Sampled(probe_succeeds(world).then_some(ends))
                }
                Command::GroupBarrier(earlier) if !probe_succeeds(world) => {
                    Errand::GroupBarrierResult(GroupBarrierResult::Behind(earlier))
                }
                Command::GroupBarrier(earlier) => {
                    let ends =
                        world.kafka.partitions.iter().map(|it| IntakeOffset(it.intake.end()));
                    let ends = match earlier {
                        Some(earlier) => ends.zip(earlier).map(|(end, it)| end.min(it)).collect(),
                        None => ends.collect(),
                    };
                    Errand::CatchUp { ends, deadline: world.now + LONGEST_CATCH_UP_MS }
                }
                Command::DescribeTargets(topics) => {
                    let answers = probe_succeeds(world);
                    let facts = |topic: &str| answers.then(|| world.kafka.topics.describe(topic));
                    Errand::Described(topics.iter().map(|topic| facts(topic)).collect())
                }
                Command::Trim(partition, trim_offset) => {
                    at += world.rng.u64(..SLOW_TRIM_MS);
                    Errand::Trim(partition, trim_offset)
                }
            };
            self.errands.push((at, errand));
        }
        any
    }

    pub(super) fn run_errands(&mut self, world: &mut World) {
        let now = world.now;
        let due: Vec<_> = self.errands.extract_if(.., |(at, _)| *at <= now).collect();
        for (_, errand) in due {
            match errand {
                Errand::Sampled(ends) => {
                    self.engine.end_offsets_fetched(ends.into_iter().flatten().map(Some).collect())
                }
                Errand::Described(facts) => self.engine.targets_described(facts),
                Errand::CatchUp { ends, deadline } => self.catch_up(ends, deadline, world),
                Errand::GroupBarrierResult(answer) => self.engine.group_barrier_ended(answer),
                Errand::Trim(partition, trim_offset) => {
                    if world.kafka.partition_mut(partition).state.delete_before(trim_offset.0) {
                        world.history.coverage.note(Seen::LogTrimmed);
                    }
                }
            }
        }
    }

    fn catch_up(&mut self, ends: Vec<IntakeOffset>, deadline: u64, world: &mut World) {
        let announced = world.kafka.partitions.iter().map(|partition| {
            partition
                .offset
                .map(|it| partition.announced.unwrap_or(it.position))
                .unwrap_or_default()
        });
        if announced.zip(&ends).all(|(announced, &end)| announced >= end) {
            self.engine
                .group_barrier_ended(GroupBarrierResult::Done(IdsOffset(world.kafka.ids.end())));
        } else if deadline <= world.now {
            world.trouble(Seen::CatchUpTimedOut);
            self.engine.group_barrier_ended(GroupBarrierResult::Behind(Some(ends)));
        } else {
            self.errands.push((world.now + CATCH_UP_POLL_MS, Errand::CatchUp { ends, deadline }));
        }
    }

    pub(super) fn keep_house(&mut self, world: &mut World) {
        for (partition, _) in self.serving().collect::<Vec<_>>() {
            let start = world.kafka.partition(partition).state.start;
            if self.owns(partition, world) {
                self.engine.log_starts_at(partition, LogOffset(start));
            }
            if partition == 0
                && let Some(trim_offset) = world.kafka.ids_trim_offset()
                && world.kafka.ids.delete_before(trim_offset.0)
            {
                world.history.coverage.note(Seen::IdsTrimmed);
            }
        }
    }

    fn check_reply(&mut self, token: u64, partition: i32, reply: &Reply, world: &mut World) {
        if matches!(reply, Reply::Watching(_) | Reply::Outcome(_)) {
            self.asked.remove(&(token, partition));
            world.history.watched.push(reply.clone());
        } else if let Some((lease, asked)) = self.asked.remove(&(token, partition))
            && world.kafka.partition(partition).lease == Some(lease)
            && let Some(model) = &world.model
        {
            world.history.coverage.note(model.check_reply(partition, &asked, reply));
        }
    }
}
