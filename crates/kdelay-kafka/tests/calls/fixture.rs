//! The broker, and what all cases may read from it.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kdelay_kafka::client::*;
use kdelay_node::Member as _;
use kdelay_testkit::{ApiKey, Fault, Injection, PATIENCE, Proxy, Topic, unique_name};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};

use crate::common::*;

/// The proxied listener asks for a log-in, so that those requests can be struck too.
pub(crate) fn start_kafka() -> kdelay_testkit::Cluster {
    let protocols = "DIRECT:PLAINTEXT,CONTROLLER:PLAINTEXT,PROXIED:SASL_PLAINTEXT";
    let users = "org.apache.kafka.common.security.plain.PlainLoginModule required user_a=\"b\";";
    kdelay_testkit::Cluster::builder()
        .proxied()
        .property("listener.security.protocol.map", protocols)
        .property("sasl.enabled.mechanisms", "PLAIN")
        .property("listener.name.proxied.plain.sasl.jaas.config", users)
        .start()
}

pub(crate) static KAFKA: LazyLock<kdelay_testkit::Cluster> = LazyLock::new(|| {
    LazyLock::force(&METRICS);
    // Silent unless RUST_LOG is set.
    tracing_subscriber::fmt::init();
    allow_many_files();
    start_kafka()
});

static METRICS: LazyLock<PrometheusHandle> =
    LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

/// Hundreds of clients are open at once.
#[allow(unsafe_code)]
fn allow_many_files() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid limit.
    unsafe {
        assert_eq!(libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit), 0);
        limit.rlim_cur = limit.rlim_max;
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
    }
}

pub(crate) fn proxy() -> &'static Proxy {
    KAFKA.proxy()
}

/// Over all cases so far.
pub(crate) fn replacements(client: &str) -> u64 {
    let series = format!("kdelay_client_replacements_total{{client=\"{client}\"}} ");
    let text = METRICS.render();
    text.lines().find_map(|line| line.strip_prefix(&series)).map_or(0, |it| it.parse().unwrap())
}

pub(crate) fn through(proxy: &Proxy, id: &str, more: &[(&str, &str)]) -> Result<Connection> {
    let settings = [
        ("client.id", id),
        ("security.protocol", "sasl_plaintext"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", "a"),
        ("sasl.password", "b"),
    ];
    let settings = settings.iter().chain(more).map(|&(key, value)| (key.into(), value.into()));
    Connection::new(&proxy.bootstrap(), settings.collect())
}

/// One case's way to the broker.
pub(crate) struct Link {
    pub id: String,
    pub connection: Connection,
}

impl Link {
    pub(crate) fn new() -> Self {
        Self::with(&[]).unwrap()
    }

    pub(crate) fn with(settings: &[(&str, &str)]) -> Result<Self> {
        let id = unique_name("case");
        Ok(Self { connection: through(proxy(), &id, settings)?, id })
    }

    pub(crate) fn inject(&self, api: ApiKey, fault: Fault, count: u64) -> Injection {
        proxy().inject(&self.id, api, fault, count)
    }

    pub(crate) fn count(&self, api: ApiKey) -> u64 {
        let requests = proxy().requests(&self.id);
        requests.into_iter().find(|&(key, _)| key == api).map_or(0, |(_, count)| count)
    }
}

/// Clients that no fault touches, and a topic that never changes.
pub(crate) struct Truth {
    pub connection: Connection,
    pub cluster: Cluster,
    pub sender: Sender,
    /// Starts at 1 and 0, and ends at 3 and 2. Partition 0 has an offset in the group of this name.
    pub topic: String,
    /// Of a member of `group`, for transactions to send with their offsets.
    pub generation: Generation,
    pub group: String,
}

pub(crate) const COMMITTED: u64 = 2;

pub(crate) static TRUTH: LazyLock<Truth> = LazyLock::new(|| {
    let connection = Connection::new(&KAFKA.bootstrap(), vec![]).unwrap();
    let (topic, group) = (unique_name("fixed"), new_topic(1));
    KAFKA.admin().create(Topic::named(&topic).partitions(2).config("retention.ms", "987654321"));
    let sender = Sender::new(&connection).unwrap();
    for partition in [0, 0, 0, 1, 1] {
        sender.send(&topic, Some(partition), valued(b"v"), PATIENCE).unwrap();
    }
    KAFKA.admin().delete_records(&topic, 0, 1);
    KAFKA.admin().set_group_offset(&topic, &topic, 0, COMMITTED as i64);
    let mut member = member(&connection, &group, "a", GroupProtocol::Classic);
    next_change(&mut member);
    let generation = member.generation().unwrap();
    std::thread::spawn(move || {
        while member.poll().is_ok() {
            std::thread::sleep(Duration::from_secs(1));
        }
    });
    let cluster = Cluster::connect(&connection, PATIENCE).unwrap();
    Truth { connection, cluster, sender, topic, generation, group }
});

pub(crate) fn new_topic(partitions: i32) -> String {
    let topic = unique_name("t");
    KAFKA.admin().create_topic(&topic, partitions);
    topic
}

/// A partition that only one case uses at a time.
#[derive(Clone)]
pub(crate) struct Place {
    pub topic: String,
    pub partition: i32,
}

impl Place {
    pub(crate) fn new() -> Self {
        Self { topic: new_topic(1), partition: 0 }
    }

    pub(crate) fn append(&self) -> u64 {
        let sent = TRUTH.sender.send(&self.topic, Some(self.partition), valued(b"-"), PATIENCE);
        sent.unwrap().offset
    }

    pub(crate) fn end(&self) -> u64 {
        TRUTH
            .cluster
            .list_offsets(&self.topic, &[self.partition], OffsetSpec::Latest, PATIENCE)
            .unwrap()[0]
    }
}

/// Runs every case, so many at a time, and then fails with those that failed.
pub(crate) fn side_by_side<T: Sync + std::fmt::Debug>(
    cases: &[T],
    at_once: usize,
    run: impl Fn(&T, &Place) + Sync,
) {
    let (topic, next) = (new_topic(at_once as i32), AtomicUsize::new(0));
    let work = |partition| {
        let place = Place { topic: topic.clone(), partition };
        let mine = std::iter::from_fn(|| cases.get(next.fetch_add(1, Ordering::SeqCst)));
        let fails = |case: &&T| {
            let thread = std::thread::Builder::new().name(format!("{case:?}"));
            std::thread::scope(|scope| {
                thread.spawn_scoped(scope, || run(case, &place)).unwrap().join().is_err()
            })
        };
        mine.filter(fails).collect::<Vec<_>>()
    };
    let failed: Vec<_> = std::thread::scope(|scope| {
        let workers = (0..at_once as i32).map(|partition| scope.spawn(move || work(partition)));
        let workers: Vec<_> = workers.collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(failed.is_empty(), "{} of {} failed: {failed:?}", failed.len(), cases.len());
}
