//! What the handlers share: this instance, and the service once it has started.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::http::StatusCode;
use kdelay_engine::Events;
use kdelay_kafka::ThreadHost;
use kdelay_kafka::client::{self, Appended, Cluster, RDKafkaErrorCode, Sender};
use kdelay_node::{Host, IntakeHandle, Owner, Topics};
use kdelay_protocol::{Event, EventKind, Record, header};
use kdelay_slotlog::Notice;
use metrics_exporter_prometheus::PrometheusHandle;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::access::Access;
use super::error::{ApiError, ApiResult};
use crate::config::{IntakeSettings, Settings};
use crate::dead::DeadLetters;
use crate::message::RequestRecord;
use crate::scan::Kafka;
use crate::service::Service;
use crate::tls::Tls;

/// How long a handler waits for one answer from Kafka.
pub(super) const KAFKA_TIMEOUT: Duration = Duration::from_secs(5);
/// Calls in progress, each on a thread. Users, peers and scrapes have this many each, so that
/// none can starve another.
const MAX_CALLS: usize = 64;

pub(crate) struct AppState {
    pub(super) settings: Settings,
    pub(super) access: Access,
    /// By intake and partition, as last read, for when Kafka does not answer.
    pub(super) owners: Mutex<HashMap<String, Vec<Option<Owner>>>>,
    pub(super) metrics: PrometheusHandle,
    pub(super) tls: Arc<Tls>,
    /// By intake.
    dead_letters: HashMap<String, DeadLetters>,
    pub(super) user_calls: Arc<Semaphore>,
    pub(super) peer_calls: Arc<Semaphore>,
    pub(super) scrapes: Arc<Semaphore>,
    service: OnceLock<Service>,
    /// Made at the first change, so that an instance that gets none opens no connections.
    sender: OnceLock<Sender>,
    stopping: AtomicBool,
}

/// One call's view: a running service and one of its intakes.
pub(super) struct Scope<'a> {
    pub(super) app: &'a AppState,
    pub(super) instance_id: &'a str,
    pub(super) cluster: &'a Cluster,
    /// This instance's part of the intake.
    pub(super) local: &'a IntakeHandle<ThreadHost>,
    pub(super) intake: &'a IntakeSettings,
    pub(super) topics: &'a Topics,
    /// The name of the token with which a change was asked for.
    pub(super) by: Option<Arc<str>>,
}

impl AppState {
    pub(crate) fn new(
        settings: Settings,
        (access, tls): (Access, Arc<Tls>),
        metrics: PrometheusHandle,
    ) -> Self {
        let intakes = settings.intakes.iter().map(|it| it.topics.intake.clone());
        Self {
            dead_letters: intakes.map(|intake| (intake, DeadLetters::default())).collect(),
            access,
            owners: Mutex::default(),
            settings,
            metrics,
            tls,
            user_calls: Semaphore::new(MAX_CALLS).into(),
            peer_calls: Semaphore::new(MAX_CALLS).into(),
            scrapes: Semaphore::new(MAX_CALLS).into(),
            service: OnceLock::new(),
            sender: OnceLock::new(),
            stopping: AtomicBool::new(false),
        }
    }

    pub(crate) fn started(&self, service: Service) {
        self.service.get_or_init(|| service);
    }

    pub(crate) fn stopping(&self) {
        self.stopping.store(true, Ordering::Relaxed);
    }

    /// A restart would not hasten a start or a stop, so both count as alive.
    pub(super) fn liveness(&self) -> Result<(), String> {
        let Ok(service) = self.service() else { return Ok(()) };
        client::needs_restart().map_or_else(|| service.liveness(), Err)
    }

    pub(super) fn readiness(&self) -> Result<(), String> {
        self.service().map_err(|error| error.error)?.readiness()
    }

    pub(super) fn service(&self) -> ApiResult<&Service> {
        if self.stopping.load(Ordering::Relaxed) {
            return Err(ApiError::unavailable("this instance is stopping"));
        }
        self.service.get().ok_or_else(|| ApiError::unavailable("this instance is starting"))
    }

    pub(super) fn scope(&self, intake: Option<&str>) -> ApiResult<Scope<'_>> {
        let intakes = &self.settings.intakes;
        let known = || intakes.iter().map(|it| &*it.topics.intake).collect::<Vec<_>>().join(", ");
        let intake = match (intake, &intakes[..]) {
            (None, [only]) => only,
            (None, _) => {
                let remedy = "choose one with --intake or ?intake=";
                return Err(ApiError::invalid(format!("the intakes are {}; {remedy}", known())));
            }
            (Some(name), all) => {
                all.iter().find(|it| it.topics.intake == name).ok_or_else(|| {
                    let problem =
                        format!("{name:?} is not an intake here; use one of: {}", known());
                    ApiError::new(StatusCode::NOT_FOUND, problem)
                })?
            }
        };
        let (service, topics) = (self.service()?, &intake.topics);
        let (instance_id, cluster) = (service.instance_id(), &service.host().broker().cluster);
        let local = service.intake(&topics.intake)?;
        Ok(Scope { app: self, instance_id, cluster, local, intake, topics, by: None })
    }

    pub(super) fn sender(&self) -> ApiResult<&Sender> {
        if let Some(sender) = self.sender.get() {
            return Ok(sender);
        }
        let sender = Sender::new(&self.settings.connection)?;
        Ok(self.sender.get_or_init(|| sender))
    }
}

impl<'a> Scope<'a> {
    pub(super) fn kafka(&self) -> Kafka<'a> {
        Kafka {
            cluster: self.cluster,
            connection: &self.app.settings.connection,
            topics: self.topics,
        }
    }

    pub(super) fn dead_letters(&self) -> &'a DeadLetters {
        &self.app.dead_letters[&self.topics.intake]
    }

    pub(super) fn events(&self) -> Events {
        self.intake.options.events.unwrap_or_default()
    }

    /// Of a change that the caller makes now.
    pub(super) fn event(&self, kind: EventKind) -> Event {
        let by = self.by.as_deref().map(str::to_owned);
        Event { by, ..Event::new(kind, self.local.wall_time(), String::new()) }
    }

    /// Records a change that has been made, and that no partition's owner reports.
    pub(super) fn audit(&self, event: Event) {
        let (intake, by, topic) =
            (&self.topics.intake, event.by.as_deref(), event.target.as_deref());
        let (change, detail) = (event.event.as_str(), event.detail.as_deref());
        tracing::info!(intake, by, change, topic, detail, "a change through the API");
        if self.events() == Events::Off {
            return;
        }
        let json = serde_json::to_vec(&event).expect("an event serialises");
        let record = Record { key: Some(event.key().as_bytes()), value: Some(&json), headers: &[] };
        let send = |to: &Sender| Ok(to.send(&self.topics.events, None, record, KAFKA_TIMEOUT)?);
        if let Err(ApiError { error, .. }) = self.app.sender().and_then(send) {
            tracing::warn!(intake, by, change, error, "the change was made, but has no event");
        }
    }

    /// Appends to the ids topic, which every partition reads.
    pub(super) fn announce(&self, notice: &Notice) -> ApiResult<Appended> {
        let notice = notice.encode();
        let record = Record { value: Some(&notice), ..Record::default() };
        Ok(self.app.sender()?.send(&self.topics.ids, Some(0), record, KAFKA_TIMEOUT)?)
    }

    /// Appends a request to the intake.
    pub(super) fn send(
        &self,
        record: &RequestRecord,
        partition: Option<i32>,
    ) -> ApiResult<Appended> {
        let (sender, topic) = (self.app.sender()?, &self.topics.intake);
        let sent = record.view(|record| {
            let by =
                self.by.as_ref().map(|by| (header::DELAYED_BY.as_bytes(), Some(by.as_bytes())));
            let headers = Vec::from_iter(record.headers.iter().copied().chain(by));
            sender.send(topic, partition, Record { headers: &headers, ..record }, KAFKA_TIMEOUT)
        });
        let sent = sent.inspect(|Appended { partition, offset, timestamp, .. }| {
            let (by, request) =
                (self.by.as_deref(), format!("{topic}/{partition}/{offset}@{timestamp}"));
            let op = record.view(|it| {
                it.last_header(header::OP).map(|op| String::from_utf8_lossy(op).into_owned())
            });
            let change = op.as_deref().unwrap_or("schedule");
            tracing::info!(intake = topic, by, change, request, "a change through the API");
        });
        sent.map_err(|error| match error.code {
            RDKafkaErrorCode::MessageSizeTooLarge => {
                ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, error)
            }
            _ => error.into(),
        })
    }
}
