//! A producer, with librdkafka's habits: it resends an EndTxn after closing a socket,
//! and aborts locally for an id that the broker has forgotten.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_node::{Committed, ErrorKind, KafkaError, Producer, Report, Result, Transactional};
use kdelay_protocol::{Header, UnixMillis};
use tokio::sync::oneshot;

use super::connection::{Connection, timed_out};
use crate::coverage::Seen;
use crate::kafka::Cluster;
use crate::kafka::coordinator::Ticket;
use crate::kafka::group::Generation;
use crate::kafka::network::RECOVERY_MS;
use crate::kafka::produce::{Outgoing, Produced};
use crate::request::RawRecord;
use crate::runtime::clock::{MS, micros};

struct Hold {
    partitions: Vec<(String, i32)>,
    records: Vec<Outgoing>,
}

pub(crate) struct SimProducer {
    connection: Connection,
    number: u64,
    ticket: Ticket,
    transaction_timeout: u64,
    /// A call has timed out.
    spent: bool,
    /// The broker has said that it does not know the id.
    forgotten: bool,
    /// The records that have yet to leave, and when the first was given.
    queue: (Vec<Outgoing>, u64),
    /// Each with the index of its first record.
    in_flight: Vec<(usize, oneshot::Receiver<Produced>)>,
    reports: Vec<Report>,
    held: VecDeque<Hold>,
    /// Whether each topic that it knows is compressed.
    topics: BTreeMap<Arc<str>, bool>,
    acked_timestamp: UnixMillis,
    throttled_until: Option<u64>,
    sockets_closed: u64,
}

impl SimProducer {
    pub(super) fn new(connection: Connection, id: &str, transaction_timeout: Duration) -> Self {
        let number = connection.cluster.lock().new_number();
        Self {
            number,
            ticket: Ticket { id: id.into(), epoch: 0, machine: connection.machine, nth: 0 },
            transaction_timeout: micros(transaction_timeout),
            connection,
            spent: false,
            forgotten: false,
            queue: (Vec::new(), 0),
            in_flight: Vec::new(),
            reports: Vec::new(),
            held: VecDeque::new(),
            topics: BTreeMap::new(),
            acked_timestamp: UnixMillis(0),
            throttled_until: None,
            sockets_closed: 0,
        }
    }

    pub(super) fn idempotent(connection: Connection) -> Self {
        let mut producer = Self::new(connection, "", Duration::ZERO);
        producer.ticket.nth = producer.number;
        producer
    }

    /// Returns `None` if this client never connects again.
    fn request<T: Send + 'static>(
        &self,
        from: u64,
        handle: impl FnOnce(&mut Cluster, &Ticket) -> T + Send + 'static,
    ) -> Option<oneshot::Receiver<T>> {
        let (mut cluster, ticket) = (self.connection.cluster.lock(), self.ticket.clone());
        if self.number < cluster.network.links[ticket.machine].stuck_producers_below {
            cluster.trouble(Seen::StuckProducer, 2 * RECOVERY_MS);
            return None;
        }
        Some(cluster.request(ticket.machine, from, move |cluster| handle(cluster, &ticket)))
    }

    async fn call<T: Send + 'static>(
        &mut self,
        timeout: Duration,
        handle: impl FnOnce(&mut Cluster, &Ticket) -> T + Send + 'static,
    ) -> Result<T> {
        check!("producer", !self.spent, "{} is used after a time-out", self.ticket.id);
        let answer = match self.request(0, handle) {
            Some(mut response) => self.connection.response(timeout, &mut response).await,
            None => {
                self.connection.clock.sleep(micros(timeout)).await;
                Err(timed_out())
            }
        };
        self.spent = answer.is_err();
        answer
    }

    async fn end(&mut self, commit: bool, timeout: Duration) -> Result<()> {
        {
            let cluster = &mut *self.connection.cluster.lock();
            // The first copy hangs in a socket that is then closed, and the second does the work.
            if cluster.is_unlucky() || cluster.is_unlucky() {
                self.sockets_closed += 1;
                cluster.trouble(Seen::SecondEndTxn, 100);
                let (ticket, at) =
                    (self.ticket.clone(), cluster.now() + cluster.rng.u64(..100 * MS));
                cluster.at(at, move |cluster| drop(cluster.end_transaction(&ticket, commit)));
            }
        }
        let (took_effect, mut effect) = oneshot::channel();
        let handle = move |cluster: &mut Cluster, ticket: &Ticket| {
            cluster.end_transaction(ticket, commit).inspect(|()| _ = took_effect.send(()))
        };
        let answer = self.call(timeout, handle).await.flatten();
        if answer.is_err() {
            let cluster = &mut *self.connection.cluster.lock();
            cluster.disturb(500);
            cluster.coverage.add(Seen::UnknownOutcome, commit.into());
            cluster
                .coverage
                .add(Seen::UnknownButCommitted, (commit && effect.try_recv().is_ok()).into());
        }
        answer
    }

    fn enqueue(&mut self, record: Outgoing) {
        let (queue, since) = &mut self.queue;
        if queue.is_empty() {
            *since = self.connection.clock.now();
        }
        queue.push(record);
        self.reports.push(Report::Pending);
    }

    fn take_in(&mut self, first: usize, Produced { reports, timestamp, pause }: Produced) {
        self.reports.splice(first..first + reports.len(), reports);
        self.acked_timestamp = timestamp.map_or(self.acked_timestamp, UnixMillis);
        if pause > 0 {
            self.throttled_until = Some(self.connection.clock.now() + pause);
        }
    }
}

impl Transactional for SimProducer {
    type Generation = Generation;

    async fn init(&mut self, timeout: Duration) -> Result<()> {
        let (clock, transaction_timeout) =
            (Arc::clone(&self.connection.clock), self.transaction_timeout);
        let deadline = clock.now() + micros(timeout);
        let handle = move |it: &mut Cluster, ticket: &Ticket| {
            it.init_producer(&ticket.id, transaction_timeout)
        };
        let Some(epoch) = self.call(timeout, handle).await? else {
            clock.sleep(deadline.saturating_sub(clock.now())).await;
            self.spent = true;
            return Err(timed_out());
        };
        self.ticket.epoch = epoch;
        Ok(())
    }

    fn begin(&mut self) -> Result<()> {
        check!("producer", self.ticket.epoch > 0, "{} was not initialised", self.ticket.id);
        self.ticket.nth += 1;
        self.clear_reports();
        Ok(())
    }

    async fn send_offsets(
        &mut self,
        _: &str,
        offsets: &[(i32, u64, String)],
        generation: &Generation,
        timeout: Duration,
    ) -> Result<()> {
        let committed = |(partition, offset, metadata): &(i32, u64, String)| {
            (*partition, Committed { offset: *offset, metadata: metadata.clone() })
        };
        let (offsets, proof) = (offsets.iter().map(committed).collect(), generation.clone());
        let handle =
            move |it: &mut Cluster, ticket: &Ticket| it.add_offsets(ticket, offsets, proof);
        let answer = self.call(timeout, handle).await?;
        self.forgotten = answer.as_ref().is_err_and(|it| it.kind == ErrorKind::ProducerState);
        answer
    }

    fn hold(&mut self, partitions: &[(&str, i32)]) -> Result<bool> {
        // librdkafka cannot pause a partition that it has yet to hear of.
        let is_held = partitions.iter().all(|(topic, _)| self.topics.contains_key(*topic));
        let partitions = partitions.iter().map(|&(topic, it)| (topic.to_owned(), it)).collect();
        self.held.extend(is_held.then_some(Hold { partitions, records: Vec::new() }));
        self.connection.cluster.lock().coverage.add(Seen::HeldBack, (self.held.len() > 1).into());
        Ok(is_held)
    }

    fn release(&mut self) -> Result<()> {
        let records = self.held.pop_front().into_iter().flat_map(|hold| hold.records);
        records.for_each(|record| self.enqueue(record));
        Ok(())
    }

    async fn commit(&mut self, timeout: Duration) -> Result<()> {
        let all_acked = self.held.is_empty()
            && self.reports.iter().all(|report| matches!(report, Report::Acked { .. }));
        check!("producer", all_acked, "{} commits with records unacknowledged", self.ticket.id);
        self.end(true, timeout).await
    }

    async fn abort(&mut self, timeout: Duration) -> Result<()> {
        if self.forgotten {
            self.connection.cluster.lock().note(Seen::LocalAbort);
            return Ok(());
        }
        self.end(false, timeout).await
    }

    fn sockets_closed(&self) -> u64 {
        self.sockets_closed
    }
}

impl Producer for SimProducer {
    fn send<'a>(
        &mut self,
        topic: &str,
        partition: Option<i32>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Result<()> {
        if !self.topics.contains_key(topic) {
            self.topics.insert(topic.into(), false);
        }
        let (topic, &compressed) = self.topics.get_key_value(topic).expect("it was just added");
        let owned = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
        let header = |(name, value)| (String::from_utf8_lossy(name).into_owned(), owned(value));
        let record = RawRecord {
            key: owned(key),
            value: owned(value),
            headers: headers.map(header).collect(),
        };
        let (topic, partition) = (Arc::clone(topic), partition.unwrap_or(0));
        let outgoing = Outgoing { topic, partition, record, compressed };
        match self.held.back_mut() {
            Some(Hold { partitions, records }) => {
                let is_paused =
                    partitions.iter().any(|it| *it.0 == *outgoing.topic && it.1 == partition);
                check!("producer", is_paused, "a record for {} is not held back", outgoing.topic);
                records.push(outgoing);
            }
            None => self.enqueue(outgoing),
        }
        Ok(())
    }

    async fn flush(&mut self, timeout: Duration) -> bool {
        let clock = Arc::clone(&self.connection.clock);
        let (deadline, (records, since)) =
            (clock.now() + micros(timeout), std::mem::take(&mut self.queue));
        let left = || deadline.saturating_sub(clock.now());
        if !records.is_empty() {
            let first = self.reports.len() - records.len();
            let handle =
                move |it: &mut Cluster, ticket: &Ticket| it.produce(ticket, records, since);
            let response = self.request(self.throttled_until.unwrap_or(0), handle);
            self.in_flight.extend(response.map(|response| (first, response)));
        }
        while let Some((first, response)) = self.in_flight.last_mut() {
            let first = *first;
            let Some(Ok(produced)) = clock.timeout(left(), response).await else { return false };
            self.in_flight.pop();
            self.take_in(first, produced);
        }
        if self.reports.iter().any(|report| matches!(report, Report::Failed(_))) {
            let purged = KafkaError::new(ErrorKind::Purged, "purged in queue");
            let pending = self.reports.iter_mut().filter(|report| **report == Report::Pending);
            pending.for_each(|report| *report = Report::Failed(Box::new(purged.clone())));
        } else if self.reports.contains(&Report::Pending) {
            clock.sleep(left()).await;
            return false;
        }
        true
    }

    fn reports(&self) -> &[Report] {
        &self.reports
    }

    fn clear_reports(&mut self) {
        self.queue.0.clear();
        self.in_flight.clear();
        self.reports.clear();
    }

    fn set_timestamp(&mut self, timestamp: UnixMillis) {
        self.acked_timestamp = timestamp;
    }

    fn acked_timestamp(&self) -> UnixMillis {
        self.acked_timestamp
    }

    fn compress(&mut self, topic: &str) -> bool {
        self.connection.cluster.lock().coverage.note(Seen::Compressed);
        *self.topics.entry(topic.into()).or_insert(true)
    }

    fn throttled_until(&self) -> Option<Instant> {
        self.throttled_until.map(|at| self.connection.clock.instant_of(at))
    }

    fn topics_used(&self) -> usize {
        self.topics.len()
    }
}
