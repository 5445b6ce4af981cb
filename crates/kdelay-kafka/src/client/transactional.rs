//! The producer that writes transactions, tuned for short ones back to back.
//!
//! Invariant: `reports` speaks only of the records sent since the last `begin`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kdelay_node::{Producer, Report, Result};
use kdelay_protocol::{Header, UnixMillis};
use parking_lot::Mutex;

use super::call_thread::CallThread;
use super::native::produce::{ProducerRecord, TxnCall, WhenFull};
use super::native::{Client, offset_list};
use super::producer::{MetadataPoller, TopicCache};
use super::{Appended, Connection, Error, Generation};

/// Beginning sends no request, so only a client that is stuck takes this long.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(5);

/// Filled by the client's thread.
#[derive(Default)]
struct Arrived {
    /// By token. Tokens count all records ever sent, so that a late report cannot be taken for one
    /// of a later transaction.
    reports: Vec<(usize, Report)>,
    acked_timestamp: UnixMillis,
}

/// Its `async` calls block the thread that polls them.
pub struct TransactionalProducer {
    topics: TopicCache,
    client: Client,
    arrived: Arc<Mutex<Arrived>>,
    first_token: usize,
    reports: Vec<Report>,
    calls: CallThread,
    timestamp: Option<UnixMillis>,
}

impl TransactionalProducer {
    /// Starts connecting. It fences nobody until `init`, so it can wait as a spare.
    pub fn new(
        connection: &Connection,
        transactional_id: &str,
        transaction_timeout: Duration,
    ) -> Result<Self, Error> {
        let arrived = Arc::new(Mutex::new(Arrived::default()));
        let shared = Arc::clone(&arrived);
        let on_report = move |token, outcome: Result<Appended, _>| {
            let mut arrived = shared.lock();
            let failed = |code| Report::Failed(Box::new(Error::from(code).into()));
            let report = outcome.map_or_else(failed, |it| {
                arrived.acked_timestamp = it.timestamp;
                Report::Acked { partition: it.partition, offset: it.offset }
            });
            arrived.reports.push((token, report));
        };
        let config = connection.settings.transactional(transactional_id, transaction_timeout)?;
        let (client, calls) =
            (Client::producer(config, Box::new(on_report))?, CallThread::start()?);
        let (topics, reports, timestamp) = Default::default();
        Ok(Self { topics, client, arrived, first_token: 0, reports, calls, timestamp })
    }

    /// Fetches a topic's metadata in the background, so that the first send to it is quick.
    pub fn warm(&mut self, topic: &str) {
        // A bad name is reported by `send`.
        if self.topics.with(&self.client, topic, |_| ()).is_ok() {
            self.topics.refresh(topic);
        }
    }

    fn call(&mut self, what: &'static str, call: TxnCall, timeout: Duration) -> Result<()> {
        let (client, ends) =
            (self.client.clone(), matches!(call, TxnCall::Commit | TxnCall::Abort));
        let result = self.calls.call(what, timeout, move || client.transact(&call, timeout));
        if ends {
            self.collect_reports();
        }
        Ok(result?)
    }

    fn collect_reports(&mut self) {
        for (token, report) in self.arrived.lock().reports.drain(..) {
            if let Some(slot) = self.reports.get_mut(token.wrapping_sub(self.first_token)) {
                *slot = report;
            }
        }
    }
}

impl Producer for TransactionalProducer {
    type Generation = Generation;

    async fn init(&mut self, timeout: Duration) -> Result<()> {
        let _poller = MetadataPoller::start(&self.client, self.topics.any());
        self.call("the request for a producer id", TxnCall::Init, timeout)
    }

    fn begin(&mut self) -> Result<()> {
        self.call("the beginning of a transaction", TxnCall::Begin, BEGIN_TIMEOUT)?;
        self.first_token = self.first_token.wrapping_add(self.reports.len());
        self.reports.clear();
        Ok(())
    }

    fn send<'a>(
        &mut self,
        topic: &str,
        partition: Option<i32>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Result<()> {
        let token = self.first_token.wrapping_add(self.reports.len());
        let outgoing = ProducerRecord { partition, key, value, timestamp: self.timestamp, token };
        let sent = self
            .topics
            .with(&self.client, topic, |it| it.produce(outgoing, headers, WhenFull::Refuse))?;
        if sent.as_ref().is_err_and(Error::is_missing) {
            self.topics.refresh(topic);
        }
        sent?;
        self.reports.push(Report::Pending);
        Ok(())
    }

    async fn send_offsets(
        &mut self,
        topic: &str,
        offsets: &[(i32, u64, String)],
        generation: &Generation,
        timeout: Duration,
    ) -> Result<()> {
        if offsets.is_empty() {
            // librdkafka would send nothing and answer Ok.
            return Err(Error::invalid("a transaction without offsets would not be fenced").into());
        }
        let list = offset_list(topic, offsets.iter().map(|it| (it.0, it.1, it.2.as_str())))?;
        let call = TxnCall::SendOffsets(list, generation.clone());
        self.call("the transaction's offsets", call, timeout)
    }

    async fn flush(&mut self, timeout: Duration) -> bool {
        let complete = self.client.flush(timeout);
        self.collect_reports();
        complete
    }

    fn reports(&self) -> &[Report] {
        &self.reports
    }

    async fn commit(&mut self, timeout: Duration) -> Result<()> {
        self.call("the commit", TxnCall::Commit, timeout)
    }

    async fn abort(&mut self, timeout: Duration) -> Result<()> {
        self.call("the abort", TxnCall::Abort, timeout)
    }

    fn set_timestamp(&mut self, timestamp: UnixMillis) {
        self.timestamp = Some(timestamp);
    }

    fn acked_timestamp(&self) -> UnixMillis {
        self.arrived.lock().acked_timestamp
    }

    fn compress(&mut self, topic: &str) -> bool {
        self.topics.compress(topic)
    }

    fn throttled_until(&self) -> Option<Instant> {
        self.client.traffic().throttled_until()
    }

    /// librdkafka resends an unanswered EndTxn only after a broken connection or a time-out, and
    /// with `socket.max.fails=1` both close the socket before the copy leaves.
    fn sockets_closed(&self) -> u64 {
        self.client.sockets_closed()
    }

    fn topics_used(&self) -> usize {
        self.topics.opened()
    }
}
