//! Asks a node about the messages and partitions of one intake.
//!
//! Invariant: every call returns within a few seconds, and says which partitions it speaks for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use kdelay_engine::{
    CancelProgress, CountQuery, Counts, Cursor, ListQuery, MatchQuery, Matched, Pending, Query,
    Reply,
};
use kdelay_protocol::{EventKind, UnixMillis};
use kdelay_slotlog::IdsOffset;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::context::IntakeContext;
use crate::error::KafkaError;
use crate::host::Host;
use crate::offset_metadata::OffsetMetadata;
use crate::status::{IntakeStatus, WorkerStatus};
use crate::task::Mailbox;
use crate::worker::{Input, QueryResponse};

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_LISTED: usize = 10_000;
const MOST_BUCKETS: usize = 1_000;

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("this service has no intake named {0:?}")]
    UnknownIntake(String),
    #[error("too many queries are open; ask again shortly")]
    Busy,
    #[error(transparent)]
    Kafka(#[from] KafkaError),
}

type Result<T> = std::result::Result<T, QueryError>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Answer<T> {
    /// Those that answered, in order.
    pub partitions: Vec<i32>,
    pub value: T,
}

/// The first messages of a listing.
#[derive(Clone, Debug, Default)]
pub struct Page {
    pub messages: Vec<Pending>,
    /// The time ran out before the page was full, and the listing goes on after this.
    pub stopped_at: Option<Cursor>,
}

/// Who last committed for a partition. It may have died since.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub instance: String,
    pub url: String,
}

/// A pending message that is being watched.
pub struct Watch {
    pub partition: i32,
    /// Gets the next committed thing that ends or moves it.
    pub outcome: Receiver<EventKind>,
}

pub struct IntakeHandle<H> {
    pub(crate) context: Arc<IntakeContext<H>>,
    pub(crate) workers: Vec<Mailbox<Input>>,
}

impl<H: Host> IntakeHandle<H> {
    /// This instance's part.
    pub fn status(&self) -> IntakeStatus {
        self.context.board.status()
    }

    /// By the clock that the node believes.
    pub fn wall_time(&self) -> UnixMillis {
        self.context.wall_time()
    }

    pub fn worker_statuses(&self) -> Vec<WorkerStatus> {
        self.context.board.workers()
    }

    /// For each partition of the intake.
    pub async fn owners(&self) -> Result<Vec<Option<Owner>>> {
        let partitions = Vec::from_iter(0..self.context.partitions() as i32);
        let committed = self.context.group_offsets(&partitions, TIMEOUT).await?;
        let owner =
            |it: OffsetMetadata<'_>| Owner { instance: it.instance.into(), url: it.url.into() };
        Ok(committed.iter().map(|it| OffsetMetadata::of(it).map(owner)).collect())
    }

    /// Each local shard's first reply, as far as they come in time.
    async fn query(&self, query: &Query) -> Result<Answer<Vec<QueryResponse>>> {
        let (host, deadline) = (self.context.host(), self.context.now() + TIMEOUT);
        let post = |worker: &Mailbox<Input>| {
            // It holds one response for each partition at most.
            let (respond, responses) = mpsc::unbounded_channel();
            worker.post(Input::Query(query.clone().into(), respond));
            responses
        };
        let mut answer = Answer { partitions: Vec::new(), value: Vec::new() };
        for mut responses in self.workers.iter().map(post).collect::<Vec<_>>() {
            let mut next = async || host.timeout(host.until(deadline), responses.recv()).await?;
            let mut awaited = match next().await {
                Some(QueryResponse::Accepted(partitions)) => BTreeSet::from_iter(partitions),
                Some(QueryResponse::Busy) => return Err(QueryError::Busy),
                _ => continue,
            };
            while !awaited.is_empty()
                && let Some(response) = next().await
                && let QueryResponse::Reply(from, _) | QueryResponse::Watching(from, _) = response
            {
                awaited.remove(&from);
                answer.partitions.push(from);
                answer.value.push(response);
            }
        }
        answer.partitions.sort_unstable();
        Ok(answer)
    }

    async fn messages(&self, query: &Query, limit: usize) -> Result<Answer<Page>> {
        let Answer { partitions, value: replies } = self.query(query).await?;
        let (mut messages, mut stops) = (Vec::new(), Vec::new());
        for reply in replies {
            match reply {
                QueryResponse::Reply(_, Reply::Messages(all)) => messages.extend(all),
                QueryResponse::Reply(_, Reply::FirstMessages(first, stop)) => {
                    messages.extend(first);
                    stops.push(stop);
                }
                _ => {}
            }
        }
        let stopped_at = stops.into_iter().min();
        messages.retain(|message| stopped_at.is_none_or(|stop| message.cursor <= stop));
        messages.sort_by_key(|message| message.cursor);
        messages.truncate(limit);
        let stopped_at = stopped_at.filter(|_| messages.len() < limit);
        Ok(Answer { partitions, value: Page { messages, stopped_at } })
    }

    /// Each local shard's reply, by partition.
    async fn by_partition<T>(
        &self,
        query: Query,
        pick: impl Fn(Reply) -> Option<T>,
    ) -> Result<Answer<BTreeMap<i32, T>>> {
        let Answer { partitions, value: replies } = self.query(&query).await?;
        let parts = replies.into_iter().filter_map(|response| match response {
            QueryResponse::Reply(partition, reply) => Some((partition, pick(reply)?)),
            _ => None,
        });
        Ok(Answer { partitions, value: parts.collect() })
    }

    /// Goes on counting the messages that meet a filter.
    pub async fn matching(&self, query: MatchQuery) -> Result<Answer<BTreeMap<i32, Matched>>> {
        let pick = |reply| if let Reply::Matched(it) = reply { Some(it) } else { None };
        self.by_partition(Query::Match(query), pick).await
    }

    /// Of the cancel by filter that was written at this offset of `T.ids`.
    pub async fn cancel_progress(
        &self,
        notice: u64,
    ) -> Result<Answer<BTreeMap<i32, CancelProgress>>> {
        let pick = |reply| if let Reply::CancelProgress(it) = reply { Some(it) } else { None };
        self.by_partition(Query::CancelProgress(IdsOffset(notice)), pick).await
    }

    /// The first pending messages after the query's cursor, in order.
    pub async fn list(&self, query: ListQuery) -> Result<Answer<Page>> {
        let limit = query.limit.min(MOST_LISTED);
        self.messages(&Query::List(ListQuery { limit, ..query }), limit).await
    }

    /// The pending messages with this id, for one target or for any.
    pub async fn find(
        &self,
        target: Option<&str>,
        id: &[u8],
        preview_bytes: usize,
    ) -> Result<Answer<Vec<Pending>>> {
        let (target, id) = (target.map(str::to_owned), id.to_vec());
        let found = self.messages(&Query::Find { target, id, preview_bytes }, MOST_LISTED).await?;
        Ok(Answer { partitions: found.partitions, value: found.value.messages })
    }

    pub async fn count(&self, query: CountQuery) -> Result<Answer<Counts>> {
        let buckets = query.buckets.min(MOST_BUCKETS);
        let pick = |reply| if let Reply::Counts(it) = reply { Some(it) } else { None };
        let parts = self.by_partition(Query::Count(CountQuery { buckets, ..query }), pick).await?;
        Ok(Answer {
            partitions: parts.partitions,
            value: Counts::sum(buckets, parts.value.into_values()),
        })
    }

    /// One watch for each local partition that holds the message now.
    pub async fn watch(&self, target: &str, id: &[u8]) -> Result<Answer<Vec<Watch>>> {
        let answer = self.query(&Query::Watch { target: target.into(), id: id.into() }).await?;
        let held = answer.value.into_iter().filter_map(|response| match response {
            QueryResponse::Watching(partition, outcome) => Some(Watch { partition, outcome }),
            _ => None,
        });
        Ok(Answer { partitions: answer.partitions, value: held.collect() })
    }
}
