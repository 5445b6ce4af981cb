//! Keeps a worker supplied with transactional producers: one in use, and a spare that is ready.
//!
//! Replacing the producer also changes the transactional id. That cures an id that a sick target
//! has wedged, and leaves a late copy of an EndTxn (KAFKA-17754) with no transaction to end. The
//! fence rests on the consumer group, so any id will do.
//!
//! Invariant: an id is initialised before each spell of use, which ends whatever it had open.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};
use parking_lot::Mutex;

use crate::client::{self, RDKafkaErrorCode, TransactionalProducer};
use crate::intake::Intake;
use crate::worker::spawn_thread;

/// How long the broker lets a transaction stay open when nobody fences it.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(20);
const IDS_PER_WORKER: usize = 16;
const INIT_TIMEOUT: std::ops::RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Producer {
    pub id: String,
    pub client: TransactionalProducer,
}

impl Producer {
    /// Takes over an id, which ends the transaction that its last holder left open.
    pub(crate) fn initialise(intake: &Intake, id: &str, timeout: Duration) -> client::Result<Self> {
        let mut client =
            TransactionalProducer::new(&intake.settings().connection, id, TRANSACTION_TIMEOUT)?;
        client.warm(&intake.topics.state);
        client.init(timeout)?;
        Ok(Self { id: id.to_owned(), client })
    }
}

pub(super) struct Producers {
    active: Option<Producer>,
    spares: Receiver<Producer>,
    retired: Sender<Producer>,
    trouble: Arc<Mutex<Option<client::Error>>>,
}

impl Producers {
    pub(super) fn start(intake: &Arc<Intake>, worker: usize) -> Self {
        let (supply, spares) = crossbeam_channel::bounded(0);
        let (retired, returns) = crossbeam_channel::bounded(IDS_PER_WORKER);
        let trouble = Arc::new(Mutex::new(None));
        let (intake, noted) = (Arc::clone(intake), Arc::clone(&trouble));
        spawn_thread("producers", move || {
            keep_supplied(&intake, worker, &supply, &returns, &noted)
        });
        Self { active: None, spares, retired, trouble }
    }

    /// The producer in use, or why there has been none for `timeout`.
    pub(super) fn active(&mut self, timeout: Duration) -> Result<&mut Producer, String> {
        if self.active.is_none() {
            self.active = self.spares.recv_timeout(timeout).ok();
        }
        self.active.as_mut().ok_or_else(|| {
            let cause = self.trouble.lock().as_ref().map(|error| format!(": {error}"));
            format!("no transactional producer is ready{}", cause.unwrap_or_default())
        })
    }

    /// Gives up the producer in use. Taking the spare at once sets the supplier to fence it.
    pub(super) fn replace(&mut self) {
        if let Some(old) = self.active.take() {
            let _ = self.retired.send(old);
        }
        self.active = self.spares.try_recv().ok();
    }
}

fn keep_supplied(
    intake: &Intake,
    worker: usize,
    supply: &Sender<Producer>,
    returns: &Receiver<Producer>,
    trouble: &Mutex<Option<client::Error>>,
) {
    let (group, instance) = (&intake.topics.group, &intake.process.instance_id);
    let id = |nth| format!("{group}.{instance}.{worker}.{nth}");
    let mut free: VecDeque<String> = (0..IDS_PER_WORKER).map(id).collect();
    let mut timeout = *INIT_TIMEOUT.start();
    loop {
        match returns.try_recv() {
            // First in line, since its open transaction holds back consumers until it is fenced.
            Ok(old) => free.push_front(old.id),
            Err(TryRecvError::Empty) => {}
            Err(TryRecvError::Disconnected) => return,
        }
        let id = free.pop_front().expect("two ids at most are in use");
        match Producer::initialise(intake, &id, timeout) {
            Ok(producer) => {
                (*trouble.lock(), timeout) = (None, *INIT_TIMEOUT.start());
                if supply.send(producer).is_err() {
                    return;
                }
            }
            Err(error) => {
                tracing::debug!(%id, %error, "cannot initialise a transactional id");
                if error.code == RDKafkaErrorCode::TransactionalIdAuthorizationFailed {
                    let _ = intake.process.failure.set(format!(
                        "the broker's ACLs deny the transactional id {id}; allow Write on the \
                         transactional ids that begin with {group}. (kdelay doctor prints the command)"
                    ));
                }
                *trouble.lock() = Some(error);
                timeout = (timeout * 2).min(*INIT_TIMEOUT.end());
                free.push_back(id);
                match returns.recv_timeout(RETRY_PAUSE) {
                    Ok(old) => free.push_front(old.id),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        }
    }
}
