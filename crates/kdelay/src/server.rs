//! Runs the service beside its HTTP server until a signal, a fatal error or the end of a script.
//!
//! Invariant: the probes answer and signals are obeyed from before the first call to Kafka.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use kdelay_node::LATENESS_BUCKETS;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;

use crate::config::{ServerConfig, Settings};
use crate::http::connections::{self, ConnectionLimits};
use crate::http::{Access, AppState, keep_count, router};
use crate::service::{self, Service};
use crate::tls::Tls;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

/// Work to do beside the service. It gets the HTTP address, and the service stops when it returns.
pub(crate) type Script = Box<dyn FnOnce(Service, SocketAddr) -> Result<()> + Send>;

pub(crate) fn run(config: ServerConfig, script: Option<Script>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(serve(config, script));
    // A handler may be waiting for a broker that is gone.
    runtime.shutdown_background();
    result
}

async fn serve(config: ServerConfig, script: Option<Script>) -> Result<()> {
    let ServerConfig { mut settings, http, tokens, tls, .. } = config;
    let mut stop_signal = stop_signals(settings.embedded)?;
    let listener = TcpListener::bind(http).await.map_err(|error| {
        anyhow!("cannot listen on {http}: {error}\n help: choose another address with --http")
    })?;
    let address = listener.local_addr()?;
    if settings.advertised_url.is_empty() {
        settings.advertised_url = own_url(tls.scheme(), address);
    }
    let access = Access::new(address, tokens);
    let metrics = install_metrics()?;
    let tls = Tls::watch(tls)?;
    announce(&settings, address, &access);
    let app = Arc::new(AppState::new(settings.clone(), (access, tls.clone()), metrics.clone()));
    tokio::spawn(connections::serve(
        listener,
        router(app.clone()),
        tls,
        ConnectionLimits::of_process()?,
    ));

    let service = tokio::select! {
        started = spawn_blocking(move || service::start(&settings)) => started??,
        () = stop_signal() => return Ok(()),
    };
    app.started(service.clone());
    let counted = app.clone();
    std::thread::Builder::new().name("dead-letters".into()).spawn(move || keep_count(&counted))?;
    let script = async {
        let Some(script) = script else { return std::future::pending().await };
        let service = service.clone();
        spawn_blocking(move || script(service, address)).await?
    };
    let result = tokio::select! {
        result = script => result,
        failure = watch(&service, &metrics) => Err(anyhow!(failure)),
        () = stop_signal() => Ok(()),
    };

    tracing::info!("stopping");
    app.stopping();
    tokio::select! {
        _ = spawn_blocking(move || pollster::block_on(service.stop())) => tracing::info!("stopped"),
        () = stop_signal() => tracing::warn!("a second signal: leaving without a checkpoint"),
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

fn own_url(scheme: &str, address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        return format!("{scheme}://{}:{}", gethostname::gethostname().display(), address.port());
    }
    format!("{scheme}://{address}")
}

fn announce(settings: &Settings, address: SocketAddr, access: &Access) {
    let intakes: Vec<_> = settings.intakes.iter().map(|it| it.topics.intake.as_str()).collect();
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

/// Starts to listen, and returns a function that waits for the next signal to stop.
pub(crate) fn stop_signals(on_hang_up: bool) -> Result<impl AsyncFnMut()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    Ok(async move || {
        loop {
            tokio::select! {
                _ = terminate.recv() => return,
                _ = interrupt.recv() => return,
                // `dev` and `demo` would otherwise keep their ports after their terminal closes.
                _ = hang_up.recv() => if on_hang_up { return },
            }
            tracing::info!("ignoring SIGHUP: settings and tokens are read only at start");
        }
    })
}
