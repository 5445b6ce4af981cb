//! Accepts HTTP connections, and closes those that only take up a file descriptor.
//!
//! Invariant: a new connection takes the place of the one that has been idle longest, so clients
//! that send nothing can neither use up the descriptors nor keep a probe out.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use openssl::ssl::{Ssl, SslAcceptor};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_openssl::SslStream;

use crate::tls::Tls;

const USE_HTTPS: &str = "HTTP/1.1 400 Bad Request\r\ncontent-type: application/json\r\n\
    connection: close\r\n\r\n{\"error\":\"this address speaks HTTPS; begin the URL with https://\"}";
const MAX_CONNECTIONS: u64 = 4096;
/// Lets a shortage of descriptors pass without spinning.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub(crate) struct ConnectionLimits {
    connections: usize,
    /// For the first request's headers.
    first_request: Duration,
    /// For sending a body; and again for reading the answer and sending the next request's headers.
    idle: Duration,
}

impl ConnectionLimits {
    /// Leaves three quarters of the descriptors to Kafka's connections and the data directory.
    pub(crate) fn of_process() -> std::io::Result<Self> {
        let (descriptors, _) = rlimit::Resource::NOFILE.get()?;
        Ok(Self {
            connections: (descriptors / 4).min(MAX_CONNECTIONS) as usize,
            first_request: Duration::from_secs(10),
            // Longer than the minute for which load balancers keep a connection to use it again.
            idle: Duration::from_secs(75),
        })
    }
}

#[derive(Clone, Copy)]
enum Activity {
    /// Waiting for the client, since this instant.
    Idle(Instant),
    /// The client is waiting for a handler.
    Working,
}

tokio::task_local! {
    static ACTIVITY: watch::Sender<Activity>;
}

/// Keeps the current connection open for as long as `work` takes.
pub(super) async fn working<T>(work: impl Future<Output = T>) -> T {
    ACTIVITY.with(|activity| activity.send_replace(Activity::Working));
    let result = work.await;
    ACTIVITY.with(|activity| activity.send_replace(Activity::Idle(Instant::now())));
    result
}

struct OpenConnection {
    activity: watch::Receiver<Activity>,
    task: JoinHandle<()>,
}

pub(crate) async fn serve(
    listener: TcpListener,
    router: Router,
    tls: Arc<Tls>,
    limits: ConnectionLimits,
) {
    let mut open: Vec<OpenConnection> = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        open.retain(|connection| !connection.task.is_finished());
        if open.len() >= limits.connections {
            // If all are busy, it is the new one that is closed.
            let Some(longest) = longest_idle(&open) else { continue };
            open.swap_remove(longest).task.abort();
        }
        let (sender, activity) = watch::channel(Activity::Idle(Instant::now()));
        let task =
            tokio::spawn(serve_requests((stream, tls.acceptor()), router.clone(), sender, limits));
        open.push(OpenConnection { activity, task });
        // Lets the new connection read its request before later ones can displace it.
        tokio::task::yield_now().await;
    }
}

fn longest_idle(open: &[OpenConnection]) -> Option<usize> {
    let idle = open.iter().enumerate().filter_map(|(at, it)| match *it.activity.borrow() {
        Activity::Idle(since) => Some((since, at)),
        Activity::Working => None,
    });
    idle.min().map(|(_, at)| at)
}

async fn serve_requests(
    (stream, acceptor): (TcpStream, Option<SslAcceptor>),
    router: Router,
    activity: watch::Sender<Activity>,
    limits: ConnectionLimits,
) {
    // Without this, small answers wait for a delayed acknowledgement.
    let _ = stream.set_nodelay(true);
    let router = TowerToHyperService::new(router);
    let service = service_fn(|request| {
        activity.send_replace(Activity::Idle(Instant::now()));
        router.call(request)
    });
    let timeout = timed_out(activity.subscribe(), limits);
    let requests = async {
        let http = http1::Builder::new();
        let Some(acceptor) = acceptor else {
            return http.serve_connection(TokioIo::new(stream), service).await.ok();
        };
        http.serve_connection(TokioIo::new(handshake(stream, &acceptor).await?), service).await.ok()
    };
    tokio::select! {
        // After a pause of this process, what has arrived meanwhile counts before the clock does.
        biased;
        // A client's faults are its own to report.
        _ = ACTIVITY.scope(activity.clone(), requests) => {}
        () = timeout => {}
    }
}

/// A client that speaks plain HTTP is told so in its own terms.
async fn handshake(mut stream: TcpStream, acceptor: &SslAcceptor) -> Option<SslStream<TcpStream>> {
    let mut first = [0];
    stream.peek(&mut first).await.ok()?;
    if first[0].is_ascii_uppercase() {
        // Closing with the request unread would reset the connection, and lose the answer.
        let _ = stream.read(&mut [0; 4096]).await;
        stream.write_all(USE_HTTPS.as_bytes()).await.ok()?;
        return None;
    }
    let mut stream = SslStream::new(Ssl::new(acceptor.context()).ok()?, stream).ok()?;
    Pin::new(&mut stream).accept().await.ok()?;
    Some(stream)
}

async fn timed_out(mut activity: watch::Receiver<Activity>, limits: ConnectionLimits) {
    let mut deadline = Some(Instant::now() + limits.first_request);
    loop {
        tokio::select! {
            biased;
            Ok(()) = activity.changed() => {}
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => return,
        }
        deadline = match *activity.borrow_and_update() {
            Activity::Idle(since) => Some(since + limits.idle),
            Activity::Working => None,
        };
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tokio::sync::Notify;

    use super::*;

    const BRIEF: Duration = Duration::from_secs(1);
    const LONG: Duration = Duration::from_secs(3600);

    /// `GET /work` announces itself on the first signal, and waits for the second.
    async fn start(
        limits: ConnectionLimits,
    ) -> (impl AsyncFn(&str) -> TcpStream, Arc<[Notify; 2]>) {
        let signals = Arc::new([Notify::new(), Notify::new()]);
        let shared = signals.clone();
        let work = move || async move {
            shared[0].notify_one();
            working(shared[1].notified()).await;
            "worked"
        };
        let echo = get(async || "ok").post(async |body: String| body);
        let router = Router::new().route("/", echo).route("/work", get(work));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, router, Tls::watch(Default::default()).unwrap(), limits));
        let send = async move |text: &str| {
            let mut stream = TcpStream::connect(address).await.unwrap();
            stream.write_all(text.as_bytes()).await.unwrap();
            stream
        };
        (send, signals)
    }

    async fn until_closed(mut stream: TcpStream) -> String {
        let mut answer = String::new();
        let read =
            tokio::time::timeout(Duration::from_secs(30), stream.read_to_string(&mut answer));
        // A reset is a close too.
        let _ = read.await.expect("the connection stayed open");
        answer
    }

    #[tokio::test]
    async fn a_client_that_stalls_at_any_step_is_dropped_but_a_slow_handler_is_not() {
        let (send, signals) =
            start(ConnectionLimits { connections: 9, first_request: BRIEF, idle: BRIEF }).await;
        let waiting = send("GET /work HTTP/1.1\r\n\r\n").await;
        signals[0].notified().await;
        for stalled in ["", "GET / HT", "POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\nhalf"] {
            assert_eq!(until_closed(send(stalled).await).await, "");
        }
        assert!(until_closed(send("GET / HTTP/1.1\r\n\r\n").await).await.ends_with("ok"));
        signals[1].notify_one();
        assert!(until_closed(waiting).await.ends_with("worked"));
    }

    #[tokio::test]
    async fn a_newcomer_displaces_the_longest_idle_and_never_a_call_in_progress() {
        let (send, signals) =
            start(ConnectionLimits { connections: 3, first_request: LONG, idle: LONG }).await;
        let waiting = send("GET /work HTTP/1.1\r\nconnection: close\r\n\r\n").await;
        signals[0].notified().await;
        let (older, mut newer) = (send("").await, send("").await);
        let request = "GET / HTTP/1.1\r\nconnection: close\r\n\r\n";
        assert!(until_closed(send(request).await).await.ends_with("ok"));
        assert_eq!(until_closed(older).await, "");

        newer.write_all(request.as_bytes()).await.unwrap();
        assert!(until_closed(newer).await.ends_with("ok"));
        signals[1].notify_one();
        assert!(until_closed(waiting).await.ends_with("worked"));
    }
}
