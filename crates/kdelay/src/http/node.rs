//! What the handlers share: this instance, and the service once it has started.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::StatusCode;
use kdelay_kafka::client::{Appended, Connection, RDKafkaErrorCode, Sender};
use kdelay_kafka::topics::Topics;
use kdelay_kafka::{Events, IntakeHandle, Owner, Service, Settings};
use kdelay_protocol::Rules;
use metrics_exporter_prometheus::PrometheusHandle;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::access::Access;
use super::error::ApiError;
use super::peers;
use crate::message::Draft;

/// How long a handler waits for one answer from Kafka.
pub(super) const KAFKA_TIMEOUT: Duration = Duration::from_secs(5);
/// Calls in progress, each on a thread. Users, peers and scrapes have this many each, so that
/// none can starve another.
const MAX_CALLS: usize = 64;

pub(crate) struct Node {
    pub(super) url: String,
    pub(super) access: Access,
    pub(super) embedded: bool,
    pub(super) intakes: Vec<Arc<Intake>>,
    pub(super) connection: Connection,
    pub(super) metrics: PrometheusHandle,
    pub(super) agent: ureq::Agent,
    pub(super) user_calls: Arc<Semaphore>,
    pub(super) peer_calls: Arc<Semaphore>,
    pub(super) scrapes: Arc<Semaphore>,
    handle: OnceLock<Service>,
    /// Made at the first change, so that an instance that is never asked opens no connections.
    sender: OnceLock<Sender>,
    stopping: AtomicBool,
}

pub(super) struct Intake {
    pub(super) topic: String,
    pub(super) topics: Topics,
    pub(super) rules: Rules,
    pub(super) events: Events,
    /// As last read, for when Kafka does not answer.
    pub(super) owners: Mutex<Option<Vec<Option<Owner>>>>,
}

/// One call's view: a running service and one of its intakes.
pub(super) struct Scope {
    pub(super) node: Arc<Node>,
    pub(super) handle: Service,
    pub(super) intake: Arc<Intake>,
}

impl Node {
    pub(crate) fn new(settings: &Settings, access: Access, metrics: PrometheusHandle) -> Self {
        let intakes = settings.intakes.iter().map(|intake| Intake {
            topic: intake.topic.clone(),
            topics: Topics::of(&intake.topic),
            rules: intake.rules.clone(),
            events: intake.events,
            owners: Mutex::default(),
        });
        Self {
            url: settings.advertised_url.clone(),
            access,
            embedded: settings.embedded,
            intakes: intakes.map(Arc::new).collect(),
            connection: settings.connection.clone(),
            metrics,
            agent: peers::agent(),
            user_calls: Semaphore::new(MAX_CALLS).into(),
            peer_calls: Semaphore::new(MAX_CALLS).into(),
            scrapes: Semaphore::new(MAX_CALLS).into(),
            handle: OnceLock::new(),
            sender: OnceLock::new(),
            stopping: AtomicBool::new(false),
        }
    }

    pub(crate) fn started(&self, handle: Service) {
        self.handle.get_or_init(|| handle);
    }

    pub(crate) fn stopping(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    /// A restart would not hasten a start or a stop, so both count as alive.
    pub(super) fn liveness(&self) -> Result<(), String> {
        self.handle().map_or(Ok(()), Service::liveness)
    }

    pub(super) fn readiness(&self) -> Result<(), String> {
        self.handle().map_err(|error| error.error)?.readiness()
    }

    pub(super) fn handle(&self) -> Result<&Service, ApiError> {
        if self.stopping.load(Ordering::Relaxed) {
            return Err(ApiError::unavailable("this instance is stopping"));
        }
        self.handle.get().ok_or_else(|| ApiError::unavailable("this instance is starting"))
    }

    pub(super) fn scope(self: &Arc<Self>, intake: Option<&str>) -> Result<Scope, ApiError> {
        let known = || self.intakes.iter().map(|it| &*it.topic).collect::<Vec<_>>().join(", ");
        let intake = match (intake, &self.intakes[..]) {
            (None, [only]) => only,
            (None, _) => {
                let remedy = "choose one with --intake or ?intake=";
                return Err(ApiError::invalid(format!("the intakes are {}; {remedy}", known())));
            }
            (Some(topic), all) => all.iter().find(|it| it.topic == topic).ok_or_else(|| {
                let problem = format!("{topic:?} is not an intake here; use one of: {}", known());
                ApiError::new(StatusCode::NOT_FOUND, problem)
            })?,
        };
        Ok(Scope { node: self.clone(), handle: self.handle()?.clone(), intake: intake.clone() })
    }

    pub(super) fn sender(&self) -> Result<&Sender, ApiError> {
        if let Some(sender) = self.sender.get() {
            return Ok(sender);
        }
        let sender = Sender::new(&self.connection)?;
        Ok(self.sender.get_or_init(|| sender))
    }
}

impl Scope {
    /// This instance's part of the intake.
    pub(super) fn local(&self) -> Result<&IntakeHandle, ApiError> {
        Ok(self.handle.intake(&self.intake.topic)?)
    }

    /// Appends a request to the intake.
    pub(super) fn send(&self, draft: &Draft, partition: Option<i32>) -> Result<Appended, ApiError> {
        let sender = self.node.sender()?;
        let sent =
            draft.lend(|record| sender.send(&self.intake.topic, partition, record, KAFKA_TIMEOUT));
        sent.map_err(|error| match error.code {
            RDKafkaErrorCode::MessageSizeTooLarge => {
                ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error)
            }
            _ => error.into(),
        })
    }
}
