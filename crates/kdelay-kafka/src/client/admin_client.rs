//! A client for the requests that go to each partition's leader, and for metadata.
//!
//! librdkafka answers from its cache that a topic, partition or leader is missing.
//! Invariant: a caller hears that only from metadata that was fetched during its call.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;

use super::native::{Client, Metadata, Topic};
use super::supervised::{Replaceable, Supervised};
use super::timeout::remaining;
use super::{Connection, Error, Isolation, RDKafkaErrorCode, Result};

struct Tracked {
    /// While it is held, librdkafka keeps the topic's entry fresh.
    topic: Topic,
    has_leader: Vec<bool>,
}

pub(super) struct AdminClient {
    /// Only kdelay's own topics come here.
    tracked: Mutex<HashMap<String, Tracked>>,
    client: Client,
}

impl Replaceable for AdminClient {
    fn client(&self) -> &Client {
        &self.client
    }
}

impl AdminClient {
    pub(super) fn supervised(
        name: &'static str,
        connection: &Connection,
        isolation: Isolation,
    ) -> Result<Supervised<Self>> {
        Supervised::new(name, connection, move |settings| {
            Ok(Self {
                tracked: Mutex::default(),
                client: Client::admin(settings.admin(isolation)?)?,
            })
        })
    }

    /// Makes one attempt at `request`. After a failure, the next looks up the leaders afresh.
    pub(super) fn with_leaders<T>(
        &self,
        name: &str,
        partitions: &[i32],
        deadline: Instant,
        request: impl FnOnce(&Client) -> Result<T>,
    ) -> Result<T> {
        let has_leaders = |tracked: &Tracked| check(&tracked.has_leader, partitions).is_ok();
        if !self.tracked.lock().get(name).is_some_and(has_leaders) {
            let topic = self.track(name)?;
            let has_leader = self.client.metadata(Some(&topic), remaining(deadline))?.has_leader?;
            check(&has_leader, partitions)?;
            self.tracked.lock().insert(name.to_owned(), Tracked { topic, has_leader });
        }
        request(&self.client).map_err(|error| {
            if let Some(tracked) = self.tracked.lock().get_mut(name) {
                tracked.has_leader.clear();
            }
            // The first is "no leaders found", whatever the reason.
            let stale = error.code == RDKafkaErrorCode::NoEnt || error.is_missing();
            if stale { RDKafkaErrorCode::LeaderNotAvailable.into() } else { error }
        })
    }

    /// Fetches metadata for one topic that the client tracks already, or else for `otherwise`,
    /// which it tracks from then on.
    pub(super) fn metadata(&self, otherwise: Option<&str>, deadline: Instant) -> Result<Metadata> {
        let any = self.tracked.lock().values().next().map(|tracked| Ok(tracked.topic.clone()));
        let topic = any.or_else(|| otherwise.map(|name| self.track(name))).transpose()?;
        let metadata = self.client.metadata(topic.as_ref(), remaining(deadline))?;
        if metadata.brokers == 0 {
            return Err(Error::new(RDKafkaErrorCode::BrokerNotAvailable, "no broker is listed"));
        }
        Ok(metadata)
    }

    fn track(&self, name: &str) -> Result<Topic> {
        let new = Tracked { topic: Topic::new(&self.client, name, None)?, has_leader: Vec::new() };
        Ok(self.tracked.lock().entry(name.to_owned()).or_insert(new).topic.clone())
    }
}

fn check(has_leader: &[bool], partitions: &[i32]) -> Result<()> {
    partitions.iter().try_for_each(|&partition| match has_leader.get(partition as usize) {
        Some(true) => Ok(()),
        Some(false) => Err(RDKafkaErrorCode::LeaderNotAvailable.into()),
        None => Err(RDKafkaErrorCode::UnknownPartition.into()),
    })
}
