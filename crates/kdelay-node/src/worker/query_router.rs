//! Carries queries from an [`IntakeHandle`](crate::IntakeHandle) to the engine, and each shard's
//! replies back.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use kdelay_engine::{Engine, Query, Reply};
use kdelay_protocol::EventKind;
use tokio::sync::mpsc::UnboundedSender;

const MOST_OPEN: usize = 256;
/// A shard that has gone never replies.
const FORGET_AFTER: Duration = Duration::from_secs(60);

/// A query gets one of the first two, and then one of the others for each partition.
pub(crate) enum QueryResponse {
    Busy,
    /// These partitions will reply.
    Accepted(Vec<i32>),
    Reply(i32, Reply),
    /// The partition holds the message, and its outcome will come on this channel.
    Watching(i32, Receiver<EventKind>),
}

struct OpenQuery {
    respond: UnboundedSender<QueryResponse>,
    awaited: usize,
    /// Each watched partition's own channel for its outcome.
    watchers: BTreeMap<i32, Sender<EventKind>>,
    forget_at: Instant,
}

#[derive(Default)]
pub(super) struct QueryRouter {
    open: BTreeMap<u64, OpenQuery>,
    last_token: u64,
}

impl QueryRouter {
    pub(super) fn begin(
        &mut self,
        engine: &mut Engine,
        query: &Query,
        respond: UnboundedSender<QueryResponse>,
        now: Instant,
    ) {
        self.open.retain(|_, it| it.awaited > 0 && now < it.forget_at);
        if self.open.len() >= MOST_OPEN {
            let _ = respond.send(QueryResponse::Busy);
            return;
        }
        self.last_token += 1;
        let partitions = engine.query(self.last_token, query);
        let (awaited, watchers, forget_at) =
            (partitions.len(), BTreeMap::new(), now + FORGET_AFTER);
        let _ = respond.send(QueryResponse::Accepted(partitions));
        self.open.insert(self.last_token, OpenQuery { respond, awaited, watchers, forget_at });
    }

    pub(super) fn reply(&mut self, token: u64, partition: i32, reply: Reply) {
        let Some(query) = self.open.get_mut(&token) else { return };
        let response = match reply {
            Reply::Watching(true) => {
                let (tell, outcome) = crossbeam_channel::bounded(1);
                query.watchers.insert(partition, tell);
                QueryResponse::Watching(partition, outcome)
            }
            Reply::Outcome(outcome) => {
                query.awaited -= 1;
                let watcher = query.watchers.remove(&partition);
                return watcher.into_iter().for_each(|tell| _ = tell.send(outcome));
            }
            reply => {
                query.awaited -= 1;
                QueryResponse::Reply(partition, reply)
            }
        };
        let _ = query.respond.send(response);
    }
}
