//! Reads partitions of one topic from chosen offsets, outside any group.
//!
//! Invariant: between two `start`s, each record is handed over exactly once and in order, and the
//! position never passes a record that was not handed over. That holds across a replacement of the
//! client, too.

mod partition;
mod supervisor;

use std::ops::ControlFlow;
use std::sync::Arc;

use self::partition::{Partition, Partitions};
use self::supervisor::Supervisor;
use super::job::Job;
use super::native::Client;
use super::{Connection, Drained, Error, Fetched, RDKafkaErrorCode, ReaderOptions};
use super::{Result, Wake, log};

pub struct Reader {
    topic: String,
    partitions: Partitions,
    client: Client,
    supervisor: Supervisor,
    wake: Wake,
}

impl Reader {
    pub fn new(connection: &Connection, options: ReaderOptions, wake: Wake) -> Result<Self> {
        let client = Client::consumer(connection.settings.reader(&options)?)?;
        let (topic, supervisor) = (options.topic.clone(), Supervisor::new(connection, options));
        Ok(Self { topic, partitions: Partitions::new(), client, supervisor, wake })
    }

    /// One that unparks the calling thread when records arrive.
    pub fn for_this_thread(connection: &Connection, options: ReaderOptions) -> Result<Self> {
        let thread = std::thread::current();
        Self::new(connection, options, Arc::new(move || thread.unpark()))
    }

    fn move_to(&mut self, client: Client) -> Result<()> {
        let mut partitions = Partitions::new();
        for (&number, old) in &self.partitions {
            let new = Partition::start(&client, &self.topic, number, old.position, &self.wake)?;
            partitions.insert(number, new);
        }
        let old = std::mem::replace(&mut self.partitions, partitions);
        // Stopping a fetch waits for the old client's main thread.
        Job::drop_in_background((old, std::mem::replace(&mut self.client, client)));
        Ok(())
    }
}

impl kdelay_node::Reader for Reader {
    fn start(&mut self, partition: i32, offset: u64) -> kdelay_node::Result<()> {
        self.stop(partition);
        let started = Partition::start(&self.client, &self.topic, partition, offset, &self.wake)?;
        self.partitions.insert(partition, started);
        Ok(())
    }

    fn stop(&mut self, partition: i32) {
        self.partitions.remove(&partition);
    }

    /// Also true when the client is due to be checked, which `drain` does. Takes no lock.
    fn has_news(&self, partition: i32) -> bool {
        self.partitions.get(&partition).is_some_and(|it| it.has_news() || self.supervisor.is_due())
    }

    fn drain(
        &mut self,
        partition: i32,
        max_records: usize,
        each: impl FnMut(Fetched<'_>) -> ControlFlow<()>,
    ) -> kdelay_node::Result<Drained> {
        let drained = match self.partitions.get_mut(&partition) {
            Some(started) => started.drain(max_records, each),
            None => Err(Error::new(RDKafkaErrorCode::State, "it was not started")),
        };
        if let Some(successor) = self.supervisor.poll(&self.client, &mut self.partitions) {
            log::failure(successor.and_then(|client| self.move_to(client)));
        }
        let topic = &self.topic;
        Ok(drained.map_err(|it| it.during(format_args!("cannot read {topic}/{partition}")))?)
    }
}
