//! Runs the service beside its HTTP server until a signal, a fatal error or the end of a script.
//!
//! Invariant: the probes answer and signals are obeyed from before the first call to Kafka.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kdelay_kafka::{LATENESS_BUCKETS, Service, Settings};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::oneshot;

use crate::config::Config;
use crate::http::connections::{self, Limits};
use crate::http::{Access, Node, router};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Work to do beside the service. It gets the HTTP address, and the service stops when it returns.
pub(crate) type Script = Box<dyn FnOnce(Service, SocketAddr) -> Result<()> + Send>;

pub(crate) fn run(config: Config, script: Option<Script>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(config, script));
    // A handler may be waiting for a broker that is gone.
    runtime.shutdown_background();
    result
}

async fn serve(config: Config, script: Option<Script>) -> Result<()> {
    let Config { mut settings, http, token, .. } = config;
    let mut signals = Signals::listen(settings.embedded)?;
    let listener = TcpListener::bind(http).map_err(|error| {
        anyhow!("cannot listen on {http}: {error}\n help: choose another address with --http")
    })?;
    let address = listener.local_addr()?;
    if settings.advertised_url.is_empty() {
        settings.advertised_url = own_url(address);
    }
    let access = Access::new(address, token);
    announce(&settings, address, &access);
    let metrics = install_metrics()?;
    let node = Arc::new(Node::new(&settings, access, metrics.clone()));
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    tokio::spawn(connections::serve(listener, router(node.clone()), Limits::of_process()?));

    let service = tokio::select! {
        started = on_thread("start", || Service::start(settings)) => started?,
        () = signals.next() => return Ok(()),
    };
    node.started(service.clone());
    let script = async {
        let Some(script) = script else { return std::future::pending().await };
        let service = service.clone();
        on_thread("script", move || script(service, address)).await
    };
    let result = tokio::select! {
        result = script => result,
        failure = watch(&service, &metrics) => Err(anyhow!(failure)),
        () = signals.next() => Ok(()),
    };

    tracing::info!("stopping");
    node.stopping();
    tokio::select! {
        () = on_thread("stop", move || pollster::block_on(service.stop())) => tracing::info!("stopped"),
        () = signals.next() => tracing::warn!("a second signal: leaving without a checkpoint"),
    }
    result
}

/// Keeps the metrics' buffers drained, until the service fails.
async fn watch(service: &Service, metrics: &PrometheusHandle) -> String {
    loop {
        if let Some(failure) = service.failure() {
            return failure;
        }
        metrics.run_upkeep();
        tokio::time::sleep(UPKEEP_INTERVAL).await;
    }
}

fn install_metrics() -> Result<PrometheusHandle> {
    let builder = PrometheusBuilder::new().set_buckets(LATENESS_BUCKETS)?;
    let metrics = builder.install_recorder().context("cannot set up the metrics")?;
    kdelay_kafka::describe_metrics();
    Ok(metrics)
}

fn own_url(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        return format!("http://{}:{}", gethostname::gethostname().display(), address.port());
    }
    format!("http://{address}")
}

fn announce(settings: &Settings, address: SocketAddr, access: &Access) {
    let intakes: Vec<_> = settings.intakes.iter().map(|intake| intake.topic.as_str()).collect();
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        brokers = settings.connection.brokers(),
        intakes = intakes.join(","),
        http = %address,
        advertised = settings.advertised_url,
        "starting"
    );
    if matches!(access, Access::Closed) {
        tracing::warn!("the API and the console are off: off loopback they need --token-file");
    }
}

fn on_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> impl Future<Output = T> {
    let (done, result) = oneshot::channel();
    let thread = thread::Builder::new().name(name.to_owned());
    // Nobody waits for the result after a signal.
    thread.spawn(move || _ = done.send(work())).expect("the system refused a thread");
    async { result.await.expect("a panic ends the process") }
}

struct Signals {
    terminate: Signal,
    interrupt: Signal,
    hang_up: Signal,
    /// `dev` and `demo` belong to their terminal, and would otherwise keep their ports after it.
    stop_on_hang_up: bool,
}

impl Signals {
    fn listen(stop_on_hang_up: bool) -> Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            hang_up: signal(SignalKind::hangup())?,
            stop_on_hang_up,
        })
    }

    /// Waits for a signal to stop.
    async fn next(&mut self) {
        loop {
            tokio::select! {
                _ = self.terminate.recv() => return,
                _ = self.interrupt.recv() => return,
                _ = self.hang_up.recv() => {}
            }
            if self.stop_on_hang_up {
                return;
            }
            tracing::info!("ignoring SIGHUP: settings and secrets are read only at start");
        }
    }
}
