//! Reads groups' committed offsets, each through a consumer with the group's id that never joins.
//!
//! Invariant: there are only so many consumers, whichever groups are queried.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::native::{Client, offsets};
use super::settings::ClientSettings;
use super::supervised::{Replaceable, Supervised};
use super::timeout::remaining;
use super::traffic::Api;
use super::{Committed, Connection, Error, Isolation, RDKafkaErrorCode, Result, Stability};

const MOST_CONSUMERS: usize = 16;
const KEPT_FOR: Duration = Duration::from_secs(300);
/// librdkafka keeps a call waiting for the coordinator even when the broker has refused to name it.
const LOOK_FOR_REFUSAL_EVERY: Duration = Duration::from_millis(20);

pub(super) struct GroupOffsets {
    connection: Connection,
    /// The latest used is last.
    consumers: Mutex<Vec<Cached>>,
}

struct Cached {
    group: String,
    stability: Stability,
    used_at: Instant,
    consumer: Arc<Supervised<Consumer>>,
}

impl GroupOffsets {
    pub(super) fn new(connection: &Connection) -> Self {
        Self { connection: connection.clone(), consumers: Mutex::default() }
    }

    /// Makes one attempt.
    pub(super) fn committed(
        &self,
        group: &str,
        topic: &str,
        partitions: &[i32],
        stability: Stability,
        deadline: Instant,
    ) -> Result<HashMap<i32, Option<Committed>>> {
        let supervised = self.consumer(group, stability)?;
        supervised.call(|consumer| {
            let result = consumer.committed(topic, partitions, deadline);
            if consumer.refusal.lock().is_some() {
                self.consumers.lock().retain(|it| !Arc::ptr_eq(&it.consumer, &supervised));
            }
            result
        })
    }

    fn consumer(&self, group: &str, stability: Stability) -> Result<Arc<Supervised<Consumer>>> {
        let mut all = self.consumers.lock();
        let found = all.iter().position(|it| it.group == group && it.stability == stability);
        let consumer = match found {
            Some(index) => all.remove(index).consumer,
            None => {
                let group = group.to_owned();
                let make = move |settings: &_| Consumer::new(settings, &group, stability);
                Arc::new(Supervised::new("group-offsets", &self.connection, make)?)
            }
        };
        let (group, used_at) = (group.to_owned(), Instant::now());
        all.push(Cached { group, stability, used_at, consumer: Arc::clone(&consumer) });
        let unwanted = all.len() > MOST_CONSUMERS || all[0].used_at.elapsed() > KEPT_FOR;
        // It takes a while to close, so the lock goes first.
        let _closing = unwanted.then(|| all.remove(0));
        drop(all);
        Ok(consumer)
    }
}

struct Consumer {
    client: Client,
    stability: Stability,
    /// librdkafka would not tell of the same one again, so the next call needs another consumer.
    refusal: Mutex<Option<Error>>,
}

impl Replaceable for Consumer {
    fn client(&self) -> &Client {
        &self.client
    }
}

impl Consumer {
    fn new(settings: &ClientSettings, group: &str, stability: Stability) -> Result<Self> {
        let isolation = match stability {
            Stability::Stable => Isolation::Committed,
            Stability::Any => Isolation::Uncommitted,
        };
        let client = Client::consumer(settings.group_offsets(group, isolation)?)?;
        Ok(Self { client, stability, refusal: Mutex::new(None) })
    }

    fn committed(
        &self,
        topic: &str,
        partitions: &[i32],
        deadline: Instant,
    ) -> Result<HashMap<i32, Option<Committed>>> {
        let (traffic, began) = (self.client.traffic(), Instant::now());
        loop {
            let left = remaining(deadline);
            let found_coordinator = traffic.sent(Api::OffsetFetch).is_some();
            let wait = if found_coordinator { left } else { left.min(LOOK_FOR_REFUSAL_EVERY) };
            let result = offsets::committed(&self.client, topic, partitions, wait);
            if !result.as_ref().is_err_and(|it| it.code == RDKafkaErrorCode::OperationTimedOut) {
                return result;
            }
            self.check_refusal()?;
            if wait == left {
                let answered = traffic.answered(Api::OffsetFetch) > Some(began);
                if answered && self.stability == Stability::Stable {
                    let detail = "the coordinator has no stable offsets yet";
                    return Err(Error::new(RDKafkaErrorCode::UnstableOffsetCommit, detail));
                }
                return result;
            }
        }
    }

    fn check_refusal(&self) -> Result<()> {
        let mut refusal = self.refusal.lock();
        if let Some(error) = offsets::take_coordinator_error(&self.client)
            && !error.is_retriable()
        {
            *refusal = Some(error);
        }
        refusal.clone().map_or(Ok(()), Err)
    }
}
