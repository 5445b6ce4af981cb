//! Keeps a worker supplied with transactional producers: one in use, and a spare that is ready.
//!
//! Replacing the producer also changes the transactional id. That cures an id that is stuck on a
//! target without a leader, and leaves a late copy of an EndTxn (KAFKA-17754) with no transaction
//! to end. The fence rests on the consumer group, so any id will do.
//!
//! Invariant: an id is initialised each time that it is taken up, which ends whatever it had open.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::codecs::Codecs;
use crate::broker::{Broker, Transactional};
use crate::context::IntakeContext;
use crate::error::{ErrorKind, KafkaError, Result};
use crate::host::Host;

/// How long the broker lets a transaction stay open when nobody fences it.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(20);
/// For a message that takes longer to write under a quota. Brokers allow 15 minutes by default.
pub(super) const LONGEST_TRANSACTION_TIMEOUT: Duration = Duration::from_secs(840);

const INIT_TIMEOUT: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// By then the broker has ended an open transaction itself.
const FENCE_FOR: Duration = TRANSACTION_TIMEOUT.saturating_mul(2);

/// A producer that holds its transactional id.
pub(super) struct ReadyProducer<H: Host> {
    pub id: String,
    /// The id that its worker will most likely go on with, once this one is given up.
    pub successor: String,
    pub client: <H::Broker as Broker>::Transactional,
    pub codecs: Codecs,
    pub transaction_timeout: Duration,
}

async fn initialise<H: Host>(
    intake: &IntakeContext<H>,
    id: &str,
    transaction_timeout: Duration,
    timeout: Duration,
) -> Result<ReadyProducer<H>> {
    let mut client =
        intake.broker().transactional_producer(&intake.topics, id, transaction_timeout)?;
    client.init(timeout).await?;
    let (successor, codecs) = Default::default();
    Ok(ReadyProducer { id: id.to_owned(), successor, client, codecs, transaction_timeout })
}

/// Takes over an id, which aborts the transaction that its last holder left open.
pub(crate) async fn fence<H: Host>(intake: &IntakeContext<H>, id: &str, timeout: Duration) -> bool {
    initialise(intake, id, TRANSACTION_TIMEOUT, timeout).await.is_ok()
}

pub(super) struct Producers<H: Host> {
    active: Option<ReadyProducer<H>>,
    spare: mpsc::Receiver<ReadyProducer<H>>,
    /// Holds two at most, since each producer that is made takes one from it.
    retired: mpsc::UnboundedSender<ReadyProducer<H>>,
    supply: Arc<Mutex<Supply>>,
}

struct Supply {
    /// For the producers that are made from now on.
    transaction_timeout: Duration,
    /// The id of the spare, or of the one that is being made ready.
    next_id: String,
    last_error: Option<KafkaError>,
}

impl<H: Host> Producers<H> {
    pub(super) fn start(intake: &Arc<IntakeContext<H>>, worker: usize) -> Self {
        let ((ready, spare), (retired, returns)) = (mpsc::channel(1), mpsc::unbounded_channel());
        let supply = Arc::new(Mutex::new(Supply {
            transaction_timeout: TRANSACTION_TIMEOUT,
            next_id: String::new(),
            last_error: None,
        }));
        let shared = Arc::clone(&supply);
        intake.spawn("producers", async move |intake| {
            keep_a_spare(&intake, worker, &ready, returns, &shared).await
        });
        Self { active: None, spare, retired, supply }
    }

    /// The producer in use, or why there has been none for `timeout`. Put it back, or replace it.
    pub(super) async fn take(
        &mut self,
        host: &H,
        timeout: Duration,
    ) -> Result<ReadyProducer<H>, String> {
        if self.active.is_none() {
            self.active = host.timeout(timeout, self.spare.recv()).await.flatten();
        }
        let supply = self.supply.lock();
        let Some(mut active) = self.active.take() else {
            let cause = supply.last_error.as_ref().map(|error| format!(": {error}"));
            return Err(format!("no transactional producer is ready{}", cause.unwrap_or_default()));
        };
        active.successor.clone_from(&supply.next_id);
        Ok(active)
    }

    /// What a producer's transaction time-out should now be.
    pub(super) fn transaction_timeout(&self) -> Duration {
        self.supply.lock().transaction_timeout
    }

    pub(super) fn lengthen_transactions(&self) {
        let timeout = &mut self.supply.lock().transaction_timeout;
        *timeout = (*timeout * 4).min(LONGEST_TRANSACTION_TIMEOUT);
    }

    pub(super) fn shorten_transactions(&self) {
        self.supply.lock().transaction_timeout = TRANSACTION_TIMEOUT;
    }

    pub(super) fn put_back(&mut self, producer: ReadyProducer<H>) {
        self.active = Some(producer);
    }

    /// Takes the spare at once, so that the next spare is made from the old id, which fences it.
    pub(super) fn replace(&mut self, old: ReadyProducer<H>) {
        let _ = self.retired.send(old);
        self.active = self.spare.try_recv().ok();
    }
}

async fn keep_a_spare<H: Host>(
    intake: &Arc<IntakeContext<H>>,
    worker: usize,
    ready: &mpsc::Sender<ReadyProducer<H>>,
    mut retired: mpsc::UnboundedReceiver<ReadyProducer<H>>,
    supply: &Mutex<Supply>,
) {
    let (group, instance) = (&intake.topics.group, &intake.settings().instance_id);
    // An id that cannot be initialised may stay stuck for as long as its target is down, so it is
    // left behind. The broker forgets it after a week.
    let mut unused = (0_u64..).map(|nth| format!("{group}.{instance}.{worker}.{nth}"));
    let (mut timeout, mut pause) = (*INIT_TIMEOUT.start(), Duration::ZERO);
    while let Ok(place) = ready.reserve().await {
        // A retired id is first in line, since its open transaction holds back consumers.
        let (id, was_used) = match intake.host().timeout(pause, retired.recv()).await {
            Some(Some(old)) => (old.id, true),
            Some(None) => return,
            None => (unused.next().expect("numbers do not run out"), false),
        };
        supply.lock().next_id.clone_from(&id);
        let transaction_timeout = supply.lock().transaction_timeout;
        let error = match initialise(intake, &id, transaction_timeout, timeout).await {
            Ok(producer) => {
                supply.lock().last_error = None;
                (timeout, pause) = (*INIT_TIMEOUT.start(), Duration::ZERO);
                place.send(producer);
                continue;
            }
            Err(error) => error,
        };
        tracing::debug!(%id, %error, "cannot initialise a transactional id");
        if error.kind == ErrorKind::TransactionalIdDenied {
            let _ = intake.node.failure.set(format!(
                "the broker's ACLs deny the transactional id {id}; allow Write on the \
                 transactional ids that begin with {group}. (kdelay doctor prints the command)"
            ));
        }
        if error.kind == ErrorKind::InvalidTransactionTimeout {
            supply.lock().transaction_timeout = TRANSACTION_TIMEOUT;
        }
        supply.lock().last_error = Some(error);
        if was_used {
            intake.spawn("fence", async move |intake| keep_fencing(&intake, &id).await);
        }
        (timeout, pause) = ((timeout * 2).min(*INIT_TIMEOUT.end()), RETRY_PAUSE);
    }
}

/// Ends the transaction that an id was left behind with, as soon as the broker allows.
async fn keep_fencing<H: Host>(intake: &IntakeContext<H>, id: &str) {
    let until = intake.now() + FENCE_FOR;
    while intake.now() < until && !fence(intake, id, *INIT_TIMEOUT.end()).await {
        intake.host().sleep(*INIT_TIMEOUT.start()).await;
    }
}
