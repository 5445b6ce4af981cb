//! The producer that writes transactions, tuned for short ones back to back.

use std::time::Duration;

use kdelay_node::{Producer, Result, Transactional};

use super::batch_producer::BatchProducer;
use super::call_thread::CallThread;
use super::native::offset_list;
use super::native::produce::TxnCall;
use super::producer::MetadataPoller;
use super::{Connection, Error, Generation};

/// Beginning sends no request, so only a client that is stuck takes this long.
const BEGIN_TIMEOUT: Duration = Duration::from_secs(5);

pub type TransactionalProducer = BatchProducer<CallThread>;

impl TransactionalProducer {
    /// Starts connecting. It fences nobody until `init`, so it can wait as a spare.
    pub fn new(
        connection: &Connection,
        transactional_id: &str,
        transaction_timeout: Duration,
    ) -> Result<Self, Error> {
        let config = connection.settings.transactional(transactional_id, transaction_timeout)?;
        Self::start(config, CallThread::start()?)
    }

    fn call(&mut self, what: &'static str, call: TxnCall, timeout: Duration) -> Result<()> {
        let (client, ends) =
            (self.client.clone(), matches!(call, TxnCall::Commit | TxnCall::Abort));
        let result = self.helper.call(what, timeout, move || client.transact(&call, timeout));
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
        self.call("the beginning of a transaction", TxnCall::Begin, BEGIN_TIMEOUT)?;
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
