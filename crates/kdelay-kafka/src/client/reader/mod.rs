//! Reads chosen partitions from chosen offsets, outside any group.
//!
//! Invariant: between two `start`s, each record is handed over exactly once and in order, and the
//! position never passes a record that was not handed over. That holds across a replacement of the
//! client, too.

mod partition;
mod supervisor;

use std::ops::ControlFlow;

use self::partition::{Partition, Partitions};
use self::supervisor::Supervisor;
use super::native::Client;
use super::task::Task;
use super::{Connection, Drained, Error, Fetched, RDKafkaErrorCode, ReaderOptions};
use super::{Result, Wake, log};

pub struct Reader {
    topics: Partitions,
    client: Client,
    supervisor: Supervisor,
    wake: Wake,
}

impl Reader {
    pub fn new(connection: &Connection, options: ReaderOptions, wake: Wake) -> Result<Self> {
        let client = Client::consumer(connection.settings.reader(&options)?)?;
        let supervisor = Supervisor::new(connection, options);
        Ok(Self { topics: Partitions::new(), client, supervisor, wake })
    }

    fn move_to(&mut self, client: Client) -> Result<()> {
        let mut topics = Partitions::new();
        for (topic, partitions) in &self.topics {
            for (&number, old) in partitions {
                let new = Partition::start(&client, topic, number, old.position, &self.wake)?;
                topics.entry(topic.clone()).or_default().insert(number, new);
            }
        }
        let old_topics = std::mem::replace(&mut self.topics, topics);
        // Stopping a fetch waits for the old client's main thread.
        Task::drop_in_background((old_topics, std::mem::replace(&mut self.client, client)));
        Ok(())
    }
}

impl kdelay_node::Reader for Reader {
    fn start(&mut self, topic: &str, partition: i32, offset: u64) -> kdelay_node::Result<()> {
        self.stop(topic, partition);
        let started = Partition::start(&self.client, topic, partition, offset, &self.wake)?;
        self.topics.entry(topic.to_owned()).or_default().insert(partition, started);
        Ok(())
    }

    fn stop(&mut self, topic: &str, partition: i32) {
        if let Some(partitions) = self.topics.get_mut(topic) {
            partitions.remove(&partition);
        }
    }

    /// Also true when the client is due to be checked, which `drain` does. Takes no lock.
    fn has_news(&self, topic: &str, partition: i32) -> bool {
        let started = self.topics.get(topic).and_then(|partitions| partitions.get(&partition));
        started.is_some_and(|started| started.has_news() || self.supervisor.is_due())
    }

    fn drain(
        &mut self,
        topic: &str,
        partition: i32,
        max_records: usize,
        each: impl FnMut(Fetched<'_>) -> ControlFlow<()>,
    ) -> kdelay_node::Result<Drained> {
        let started = self.topics.get_mut(topic).and_then(|all| all.get_mut(&partition));
        let drained = match started {
            Some(started) => started.drain(max_records, each),
            None => Err(Error::new(RDKafkaErrorCode::State, "it was not started")),
        };
        if let Some(successor) = self.supervisor.poll(&self.client, &mut self.topics) {
            log::failure(successor.and_then(|client| self.move_to(client)));
        }
        Ok(drained
            .map_err(|error| error.during(format_args!("cannot read {topic}/{partition}")))?)
    }
}
