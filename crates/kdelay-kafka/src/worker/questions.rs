//! Carries queries from a handle to the engine, and each shard's replies back.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use kdelay_engine::{Engine, Query, Reply};

use super::mailbox::Response;

const MOST_IN_HAND: usize = 256;
/// A shard that has gone never replies.
const FORGET_AFTER: Duration = Duration::from_secs(60);

struct Question {
    respond: Sender<Response>,
    awaited: usize,
    asked_at: Instant,
}

#[derive(Default)]
pub(super) struct Questions {
    in_hand: HashMap<u64, Question>,
    tickets: u64,
}

impl Questions {
    pub(super) fn ask(&mut self, engine: &mut Engine, query: &Query, respond: Sender<Response>) {
        self.in_hand.retain(|_, it| it.awaited > 0 && it.asked_at.elapsed() < FORGET_AFTER);
        if self.in_hand.len() >= MOST_IN_HAND {
            let _ = respond.send(Response::Busy);
            return;
        }
        self.tickets += 1;
        let partitions = engine.ask(self.tickets, query);
        let awaited = partitions.len();
        let _ = respond.send(Response::Accepted(partitions));
        self.in_hand.insert(self.tickets, Question { respond, awaited, asked_at: Instant::now() });
    }

    pub(super) fn reply(&mut self, ticket: u64, partition: i32, reply: Reply) {
        let Some(question) = self.in_hand.get_mut(&ticket) else { return };
        // An outcome is still to follow that one.
        question.awaited -= usize::from(reply != Reply::Watching(true));
        let _ = question.respond.send(Response::Reply(partition, reply));
    }
}
