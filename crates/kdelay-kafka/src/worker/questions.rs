//! Carries queries from a handle to the engine, and each shard's replies back.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use kdelay_engine::{Engine, Query, Reply};
use kdelay_protocol::EventKind;

use super::mailbox::Response;

const MOST_IN_HAND: usize = 256;
/// A shard that has gone never replies.
const FORGET_AFTER: Duration = Duration::from_secs(60);

struct Question {
    respond: Sender<Response>,
    awaited: usize,
    /// Each watched partition's own channel for its outcome.
    watchers: HashMap<i32, Sender<EventKind>>,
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
        let partitions = engine.query(self.tickets, query);
        let awaited = partitions.len();
        let _ = respond.send(Response::Accepted(partitions));
        self.in_hand.insert(
            self.tickets,
            Question { respond, awaited, watchers: HashMap::new(), asked_at: Instant::now() },
        );
    }

    pub(super) fn reply(&mut self, token: u64, partition: i32, reply: Reply) {
        let Some(question) = self.in_hand.get_mut(&token) else { return };
        let response = match reply {
            Reply::Watching(true) => {
                let (tell, outcome) = crossbeam_channel::bounded(1);
                question.watchers.insert(partition, tell);
                Response::Watching(partition, outcome)
            }
            Reply::Outcome(outcome) => {
                question.awaited -= 1;
                let watcher = question.watchers.remove(&partition);
                return watcher.into_iter().for_each(|tell| _ = tell.send(outcome));
            }
            reply => {
                question.awaited -= 1;
                Response::Reply(partition, reply)
            }
        };
        let _ = question.respond.send(response);
    }
}
