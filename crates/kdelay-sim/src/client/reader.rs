//! A reader, which hands over what its client has fetched.

use std::ops::ControlFlow;

use kdelay_node::{
    Drained, ErrorKind, Fetched, Isolation, KafkaError, Reader, ReaderOptions, Result, Wake,
};
use kdelay_protocol::UnixMillis;

use super::connection::Connection;
use crate::coverage::Seen;
use crate::kafka::fetcher::Fetcher;
use crate::kafka::topics::{Own, Stored};
use crate::runtime::clock::{MS, micros, unix_ms};
use crate::runtime::logging;

/// A restore whose reader has failed is tried again after this.
const RETRY_MS: u64 = 300;

pub(crate) struct SimReader {
    connection: Connection,
    topic: Own,
    number: u64,
    fetch_wait: u64,
}

impl SimReader {
    pub(super) fn new(connection: Connection, options: &ReaderOptions, wake: Wake) -> Self {
        let mut cluster = connection.cluster.lock();
        let (number, machine, isolation) =
            (cluster.new_number(), connection.machine, options.isolation);
        let fetcher = Fetcher { machine, isolation, wake, stuck: false, cursors: Vec::new() };
        cluster.fetchers.insert(number, fetcher);
        let fetch_wait = micros(options.fetch_wait).min(20 * cluster.hop()).min(100 * MS);
        drop(cluster);
        let topic = Own::named(&options.topic).expect("a node reads only its own topics");
        Self { connection, topic, number, fetch_wait }
    }
}

impl Reader for SimReader {
    fn start(&mut self, partition: i32, offset: u64) -> Result<()> {
        let (mut cluster, place) = (self.connection.cluster.lock(), (self.topic, partition));
        cluster.coverage.add(Seen::LogReplayed, (place.0 == Own::State).into());
        cluster.start_fetching(self.number, place, offset, self.fetch_wait);
        Ok(())
    }

    fn stop(&mut self, partition: i32) {
        let (mut cluster, place) = (self.connection.cluster.lock(), (self.topic, partition));
        let fetcher = cluster.fetchers.get_mut(&self.number).expect("the reader lives");
        fetcher.cursors.retain(|cursor| cursor.place != place);
    }

    fn has_news(&self, partition: i32) -> bool {
        let (cluster, place) = (self.connection.cluster.lock(), (self.topic, partition));
        let cursor = cluster.fetchers[&self.number].cursors.iter().find(|it| it.place == place);
        cursor.is_some_and(|it| it.position < it.fetched || it.out_of_range)
    }

    fn drain(
        &mut self,
        partition: i32,
        max_records: usize,
        mut each: impl FnMut(Fetched<'_>) -> ControlFlow<()>,
    ) -> Result<Drained> {
        let (cluster, place) = (&mut *self.connection.cluster.lock(), (self.topic, partition));
        // A restore excuses lateness, and a standby does not.
        let is_standby = logging::speaker() == Some("standby");
        if place.0 == Own::State && !is_standby {
            cluster.excuses.disturb(unix_ms(cluster.clock.now()) + 50);
        }
        let fetcher = cluster.fetchers.get_mut(&self.number).expect("the reader lives");
        let cursor = fetcher.cursors.iter_mut().find(|it| it.place == place);
        let cursor = cursor.expect("a partition is started before it is drained");
        if cursor.out_of_range && cursor.position == cursor.fetched {
            if !is_standby {
                cluster.disturb(RETRY_MS);
            }
            return Err(KafkaError::new(ErrorKind::Other, "offset out of range"));
        }
        let from = cursor.position;
        let (log, mut left) = (cluster.topics.log(place.0, partition)?, max_records);
        while cursor.position < cursor.fetched && left > 0 {
            let offset = cursor.position;
            cursor.position += 1;
            let stored = match fetcher.isolation {
                Isolation::Committed => log.committed(offset),
                Isolation::Uncommitted => log.uncommitted(offset),
            };
            let Some(&Stored { timestamp, log_append_time, ref record }) = stored else { continue };
            let timestamp = Some(UnixMillis(timestamp));
            let flow =
                record.lend(|record| each(Fetched { offset, timestamp, log_append_time, record }));
            left = if flow.is_break() { 0 } else { left - 1 };
        }
        if place.0 == Own::State {
            let seen = if is_standby { Seen::StandbyRead } else { Seen::RestoreRead };
            cluster.coverage.add(seen, cursor.position - from);
        }
        let more = cursor.position < cursor.fetched || cursor.out_of_range;
        Ok(Drained { position: cursor.position, more })
    }
}

impl Drop for SimReader {
    fn drop(&mut self) {
        let mut cluster = self.connection.cluster.lock();
        if cluster.fetchers.remove(&self.number).is_some_and(|fetcher| fetcher.stuck) {
            cluster.delay_notices(RETRY_MS);
        }
    }
}
