//! The producer that writes transactions, tuned for short ones back to back.

use std::collections::VecDeque;
use std::time::Duration;

use kdelay_node::{ADD_PARTITIONS_DELAY, Producer, Result, Transactional};
use kdelay_protocol::checked_topic;
use rdkafka::{Offset, TopicPartitionList};

use super::batch_producer::BatchProducer;
use super::call_thread::CallThread;
use super::native::offset_list;
use super::native::produce::TxnCall;
use super::producer::MetadataPoller;
use super::{Connection, Error, Generation};

/// For a call that sends no request, so only a client that is stuck takes this long.
const LOCAL_TIMEOUT: Duration = Duration::from_secs(5);

pub type TransactionalProducer = BatchProducer<Transactions>;

pub struct Transactions {
    calls: CallThread,
    /// While some records are held, the others wait out their linger, which a user may make long.
    may_hold: bool,
    /// The partitions of each hold.
    paused: VecDeque<TopicPartitionList>,
}

impl TransactionalProducer {
    /// Starts connecting. It fences nobody until `init`, so it can wait as a spare.
    pub fn new(
        connection: &Connection,
        transactional_id: &str,
        transaction_timeout: Duration,
    ) -> Result<Self, Error> {
        let config = connection.settings.transactional(transactional_id, transaction_timeout)?;
        let (calls, may_hold) = (CallThread::start()?, !connection.settings.sets_linger());
        Self::start(config, Transactions { calls, may_hold, paused: VecDeque::new() })
    }

    /// Returns whether the client knew every partition.
    fn set_paused(&mut self, mut list: TopicPartitionList, paused: bool) -> Result<bool> {
        if list.count() == 0 {
            return Ok(true);
        }
        let client = self.client.clone();
        let call = move || client.set_paused(&mut list, paused);
        match self.helper.calls.call("a pause or resume", LOCAL_TIMEOUT, call) {
            Err(error) if error.is_missing() => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    fn call(&mut self, what: &'static str, call: TxnCall, timeout: Duration) -> Result<()> {
        let (client, ends) =
            (self.client.clone(), matches!(call, TxnCall::Commit | TxnCall::Abort));
        let result = self.helper.calls.call(what, timeout, move || client.transact(&call, timeout));
        if ends {
            self.collect_reports();
        }
        Ok(result?)
    }
}

impl Transactional for TransactionalProducer {
    type Generation = Generation;

    async fn init(&mut self, timeout: Duration) -> Result<()> {
        let _poller = MetadataPoller::start(&self.client, self.topics.any());
        self.call("the request for a producer id", TxnCall::Init, timeout)
    }

    fn begin(&mut self) -> Result<()> {
        self.call("the beginning of a transaction", TxnCall::Begin, LOCAL_TIMEOUT)?;
        self.clear_reports();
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

    fn hold(&mut self, partitions: &[(&str, i32)]) -> Result<bool> {
        if !self.helper.may_hold || partitions.iter().any(|it| checked_topic(it.0).is_err()) {
            return Ok(false);
        }
        let list = partitions.iter().map(|&(topic, it)| (topic.to_owned(), it, Offset::Invalid));
        let list = TopicPartitionList::from_iter(list);
        if !self.set_paused(list.clone(), true)? {
            return self.set_paused(list, false).map(|_| false);
        }
        self.helper.paused.push_back(list);
        self.begin_hold();
        Ok(true)
    }

    fn release(&mut self) -> Result<()> {
        // librdkafka's main thread sleeps in whole milliseconds. A resume that woke it just before
        // its timer would so put AddPartitionsToTxn off by another.
        let waited = self.first_sent_at.map_or(ADD_PARTITIONS_DELAY, |at| at.elapsed());
        std::thread::sleep(ADD_PARTITIONS_DELAY.saturating_sub(waited));
        self.end_hold();
        self.helper.paused.pop_front().map_or(Ok(()), |list| self.set_paused(list, false).map(drop))
    }

    async fn commit(&mut self, timeout: Duration) -> Result<()> {
        self.call("the commit", TxnCall::Commit, timeout)
    }

    async fn abort(&mut self, timeout: Duration) -> Result<()> {
        self.call("the abort", TxnCall::Abort, timeout)
    }

    /// librdkafka resends an unanswered EndTxn only after a broken connection or a time-out, and
    /// with `socket.max.fails=1` both close the socket before the copy leaves.
    fn sockets_closed(&self) -> u64 {
        self.client.sockets_closed()
    }
}
