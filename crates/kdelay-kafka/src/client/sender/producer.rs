//! One librdkafka client of a sender, and the records that wait on it.
//!
//! Invariant: whoever takes a record out of `waiting` answers for it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use kdelay_protocol::Record;
use parking_lot::Mutex;

use crate::client::native::Client;
use crate::client::native::produce::{ProducerRecord, WhenFull};
use crate::client::producer::{MetadataPoller, TopicCache};
use crate::client::settings::{ClientSettings, MESSAGE_TIMEOUT};
use crate::client::supervised::Replaceable;
use crate::client::traffic::Api;
use crate::client::{Appended, Error, RDKafkaErrorCode, Result};

/// With the stall limit, well over the five seconds between metadata refreshes.
const USUAL_SILENCE: Duration = Duration::from_secs(3);

/// A record's index and result.
pub(super) type Outcome = (usize, Result<Appended>);

pub(super) struct Waiting {
    pub(super) index: usize,
    pub(super) answers: crossbeam_channel::Sender<Outcome>,
}

#[derive(Default)]
struct Records {
    /// By token, which is the order of their sending.
    waiting: BTreeMap<usize, (Instant, Waiting)>,
    /// The latest report was that a record had timed out.
    timing_out: bool,
    retired: bool,
}

pub(super) struct Producer {
    topics: Mutex<TopicCache>,
    client: Client,
    records: Arc<Mutex<Records>>,
    next_token: AtomicUsize,
    poller: OnceLock<MetadataPoller>,
}

impl Producer {
    pub(super) fn new(settings: &ClientSettings) -> Result<Self> {
        let records = Arc::new(Mutex::new(Records::default()));
        let shared = Arc::clone(&records);
        let on_report = move |token, outcome: Result<Appended, _>| {
            let mut records = shared.lock();
            records.timing_out = outcome == Err(RDKafkaErrorCode::MessageTimedOut);
            let caller = records.waiting.remove(&token);
            drop(records);
            if let Some((_, caller)) = caller {
                answer(caller, outcome.map_err(Error::from));
            }
        };
        let client = Client::producer(settings.sender()?, Box::new(on_report))?;
        let (topics, next_token, poller) = Default::default();
        Ok(Self { topics, client, records, next_token, poller })
    }

    /// Unless this fails, `caller` gets an answer.
    pub(super) fn enqueue(
        &self,
        topic: &str,
        partition: Option<i32>,
        record: Record<'_>,
        caller: Waiting,
        when_full: WhenFull,
    ) -> Result<()> {
        // Cloned so that a pipeline waiting for room does not hold the lock.
        let handle = self.topics.lock().with(&self.client, topic, Clone::clone)?;
        self.poller.get_or_init(|| MetadataPoller::start(&self.client, Some(&handle)));
        let token = self.next_token.fetch_add(1, Ordering::Relaxed);
        match &mut *self.records.lock() {
            Records { retired: true, .. } => return Err(replaced()),
            records => records.waiting.insert(token, (Instant::now(), caller)),
        };
        let outgoing = ProducerRecord {
            partition,
            key: record.key,
            value: record.value,
            timestamp: None,
            token,
        };
        match handle.produce(outgoing, record.headers.iter().copied(), when_full) {
            Err(error) if self.records.lock().waiting.remove(&token).is_some() => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) fn refresh_if_missing(&self, topic: &str, error: &Error) {
        if error.is_missing() {
            self.topics.lock().refresh(topic);
        }
    }

    /// Records that wait for a leader, or for its replicas, are no sign of a stuck client.
    pub(super) fn stalled_since(&self) -> Option<Instant> {
        let traffic = self.client.traffic();
        let (_, &(oldest, _)) = self.records.lock().waiting.first_key_value()?;
        let since = oldest.max(traffic.silent_since()) + USUAL_SILENCE;
        (since <= Instant::now() && !traffic.awaits(Api::Produce)).then_some(since)
    }
}

impl Replaceable for Producer {
    fn client(&self) -> &Client {
        &self.client
    }

    fn failure(&self) -> Option<String> {
        let answered = self.client.traffic().answered(Api::Produce);
        if self.records.lock().timing_out
            && answered.is_none_or(|at| at.elapsed() >= MESSAGE_TIMEOUT)
        {
            return Some("its records time out, and no broker answers for any".into());
        }
        self.client.fatal_error().map(|error| error.detail)
    }

    /// The records are not sent again, since a broker may have them.
    fn retire(&self) {
        let retired = Records { retired: true, ..Records::default() };
        let Records { waiting, .. } = std::mem::replace(&mut *self.records.lock(), retired);
        waiting.into_values().for_each(|(_, caller)| answer(caller, Err(replaced())));
    }
}

fn answer(Waiting { index, answers }: Waiting, result: Result<Appended>) {
    // There is always room; the caller may have stopped waiting.
    let _ = answers.try_send((index, result));
}

fn replaced() -> Error {
    let detail = "the Kafka client had to be replaced, so the record may or may not be appended";
    Error::new(RDKafkaErrorCode::OperationTimedOut, detail)
}
