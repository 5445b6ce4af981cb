//! Asks a node about the messages and partitions of one intake.
//!
//! Invariant: every call returns within a few seconds, and says which partitions it speaks for.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use kdelay_engine::{CountQuery, Counts, ListQuery, Pending, Query, Reply};
use kdelay_protocol::EventKind;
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
            worker.post(Input::Query(query.clone(), respond));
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

    async fn messages(&self, query: &Query, limit: usize) -> Result<Answer<Vec<Pending>>> {
        let Answer { partitions, value: replies } = self.query(query).await?;
        let mut value = Vec::new();
        for reply in replies {
            if let QueryResponse::Reply(_, Reply::Messages(messages)) = reply {
                value.extend(messages);
            }
        }
        value.sort_by_key(|message| message.cursor);
        value.truncate(limit);
        Ok(Answer { partitions, value })
    }

    /// The first pending messages after the query's cursor, in order.
    pub async fn list(&self, query: ListQuery) -> Result<Answer<Vec<Pending>>> {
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
        self.messages(&Query::Find { target, id, preview_bytes }, MOST_LISTED).await
    }

    pub async fn count(&self, query: CountQuery) -> Result<Answer<Counts>> {
        let buckets = query.buckets.min(MOST_BUCKETS);
        let answer = self.query(&Query::Count(CountQuery { buckets, ..query })).await?;
        let parts = answer.value.into_iter().filter_map(|response| match response {
            QueryResponse::Reply(_, Reply::Counts(part)) => Some(part),
            _ => None,
        });
        Ok(Answer { partitions: answer.partitions, value: Counts::sum(buckets, parts) })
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
