//! Declares each setting once, as a flag, a variable and a key of the file.
//!
//! Invariant: no flag has a clap default, since a default would hide the file's value.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use kdelay_engine::{Delivery, Events, Partitioner};
use kdelay_kafka::client::GroupProtocol;
use kdelay_protocol::{Dialect, Rules, Zone, parse_duration};

use super::token::TokenOptions;
use crate::http_client::base_url;
use crate::logging::LogOptions;

#[derive(Args)]
pub(crate) struct ServeOptions {
    #[command(flatten, next_help_heading = "Kafka")]
    kafka: KafkaOptions,
    #[command(flatten, next_help_heading = "Instance")]
    instance: InstanceOptions,
    #[command(flatten)]
    local: LocalOptions,
}

/// The options of `serve` that `dev` takes too.
#[derive(Args)]
pub(crate) struct LocalOptions {
    #[command(flatten, next_help_heading = "Intake")]
    selection: Selection,
    #[command(flatten)]
    intake: IntakeOptions,
    #[command(flatten)]
    limits: LimitOptions,
    #[command(flatten, next_help_heading = "HTTP")]
    http: HttpOptions,
    #[command(flatten, next_help_heading = "Logging")]
    log: LogOptions,
}

#[derive(Args)]
pub(super) struct Selection {
    /// The topic that takes requests [default: those of the file, or delay]
    #[arg(long, env = "KDELAY_INTAKE", value_name = "TOPIC", value_parser = intake_topic)]
    pub(super) intake: Option<String>,
    /// A TOML file of settings. Flags and variables override it
    #[arg(long, env = "KDELAY_CONFIG", value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
}

#[derive(Args)]
pub(super) struct KafkaOptions {
    /// Bootstrap brokers, separated by commas [default: 127.0.0.1:9092]
    #[arg(long, short = 'b', env = "KDELAY_BROKERS", value_name = "HOST:PORT")]
    #[arg(value_delimiter = ',')]
    pub(super) brokers: Vec<String>,
    /// A librdkafka property, such as security.protocol=sasl_ssl. Repeatable
    /// [env: KDELAY_X_SECURITY_PROTOCOL and so on]
    #[arg(long, short = 'X', value_name = "KEY=VALUE")]
    pub(super) property: Vec<String>,
    /// A librdkafka property whose value is in a file, such as sasl.password=/run/secrets/kafka
    /// [env: KDELAY_XFILE_SASL_PASSWORD and so on]
    #[arg(long, value_name = "KEY=FILE")]
    pub(super) property_file: Vec<String>,
    /// Sign in to Amazon MSK with IAM, by AWS's usual credentials
    #[arg(long, env = "KDELAY_AUTH", value_name = "METHOD", ignore_case = true)]
    pub(super) auth: Option<Auth>,
    /// Sign in with the OAUTHBEARER token in this file, which another program keeps current
    #[arg(long, env = "KDELAY_OAUTH_TOKEN_FILE", value_name = "FILE")]
    pub(super) oauth_token_file: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Auth {
    #[value(alias = "aws_msk_iam")]
    AwsMskIam,
}

#[derive(Args, Clone, Default)]
pub(super) struct InstanceOptions {
    /// Where this instance keeps its copy of the pending messages [default: ./kdelay-data]
    #[arg(long, env = "KDELAY_DATA_DIR", value_name = "DIR")]
    pub(super) data_dir: Option<PathBuf>,
    /// A name that no other instance has [default: random, kept in the data directory]
    #[arg(long, env = "KDELAY_INSTANCE_ID", value_name = "NAME")]
    pub(super) instance_id: Option<String>,
    /// Where other instances reach this one [default: from --http]
    #[arg(long, env = "KDELAY_ADVERTISE_URL", value_name = "URL", value_parser = base_url)]
    pub(super) advertise_url: Option<String>,
    /// Worker threads for each intake [default: 1]
    #[arg(long, env = "KDELAY_WORKERS", value_name = "N")]
    #[arg(value_parser = value_parser!(u16).range(1..=256))]
    pub(super) workers: Option<u16>,
    /// classic, or consumer (KIP-848, from Kafka 4.0) [default: classic]
    #[arg(long, env = "KDELAY_GROUP_PROTOCOL", value_name = "NAME", value_parser = group_protocol)]
    pub(super) group_protocol: Option<GroupProtocol>,
    /// How long a silent instance keeps its partitions [default: 6s]
    #[arg(long, env = "KDELAY_SESSION_TIMEOUT", value_name = "DURATION")]
    #[arg(value_parser = parse_duration)]
    pub(super) session_timeout: Option<Duration>,
    /// With less free space than this, intake pauses [default: 64MiB]
    #[arg(long, env = "KDELAY_MIN_FREE_DISK", value_name = "SIZE", value_parser = size)]
    pub(super) min_free_disk: Option<u64>,
    /// Keep a current copy of other instances' partitions too, for a quick takeover
    #[arg(long, env = "KDELAY_STANDBY", value_name = "BOOL", num_args = 0..=1)]
    #[arg(default_missing_value = "true", require_equals = true, hide_possible_values = true)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) standby: Option<bool>,
    /// Go on after the intake or state topic was recreated or truncated
    #[arg(long, env = "KDELAY_ACCEPT_DATA_LOSS", value_name = "BOOL", num_args = 0..=1)]
    #[arg(default_missing_value = "true", require_equals = true, hide_possible_values = true)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub(super) accept_data_loss: Option<bool>,
}

#[derive(Args, Clone)]
pub(crate) struct IntakeOptions {
    /// Partitions of the intake, if it has to be created
    #[arg(long, env = "KDELAY_PARTITIONS", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    pub(crate) partitions: Option<u32>,
    #[command(flatten)]
    pub(super) rules: RuleOptions,
    /// exactly-once, or at-least-once: sooner and outside transactions, but a crash may repeat
    /// some [default: exactly-once]
    #[arg(long, env = "KDELAY_DELIVERY", value_name = "MODE", value_parser = delivery)]
    pub(super) delivery: Option<Delivery>,
    /// Which messages get events: named, all or off [default: named]
    #[arg(long, env = "KDELAY_EVENTS", value_name = "WHICH", value_parser = events)]
    pub(crate) events: Option<Events>,
    /// How long to retry a missing or denied target before dead-lettering [default: 1h]
    #[arg(long, env = "KDELAY_TARGET_GRACE", value_name = "DURATION")]
    #[arg(value_parser = parse_duration)]
    pub(super) target_grace: Option<Duration>,
    /// How long an overdue named message waits for cancels in other partitions [default: 30s]
    #[arg(long, env = "KDELAY_RELAY_WAIT", value_name = "DURATION", value_parser = parse_duration)]
    pub(super) relay_wait: Option<Duration>,
    /// With this many messages pending in the cluster, intake pauses [default: no limit]
    #[arg(long, env = "KDELAY_MAX_PENDING", value_name = "N")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    pub(super) max_pending: Option<u64>,
    /// Dead-letter a request that is longer overdue than this when it is read [default: no limit]
    #[arg(long, env = "KDELAY_OVERDUE_LIMIT", value_name = "DURATION", value_parser = overdue_limit)]
    pub(super) overdue_limit: Option<Duration>,
    /// Erase the payload of a message that has ended from the state topic and the data directory
    /// within this time [default: when space is needed]
    #[arg(long, env = "KDELAY_ERASE_AFTER", value_name = "DURATION", value_parser = erase_after)]
    pub(crate) erase_after: Option<Duration>,
    /// How an etf1 intake partitions deliveries by key, in librdkafka's words: consistent_random
    /// or murmur2_random [default: consistent_random]
    #[arg(long, env = "KDELAY_ETF1_PARTITIONER", value_name = "NAME", value_parser = partitioner)]
    pub(super) etf1_partitioner: Option<Partitioner>,
}

#[derive(Args, Clone)]
pub(super) struct RuleOptions {
    /// The target of a request that names none
    #[arg(long, env = "KDELAY_DEFAULT_TARGET", value_name = "TOPIC")]
    pub(super) default_target: Option<String>,
    /// The delay of a request that names no time
    #[arg(long, env = "KDELAY_DEFAULT_DELAY", value_name = "DURATION")]
    #[arg(value_parser = parse_duration)]
    pub(super) default_delay: Option<Duration>,
    /// The IANA time zone of a request that names none
    #[arg(long, env = "KDELAY_DEFAULT_ZONE", value_name = "ZONE")]
    pub(super) default_zone: Option<Zone>,
    /// Deliver only to matching topics; * stands for anything. Repeatable [default: any topic]
    #[arg(long, env = "KDELAY_ALLOW_TARGET", value_name = "PATTERN", value_delimiter = ',')]
    #[arg(value_parser = target_pattern)]
    pub(super) allow_target: Vec<String>,
    /// The longest delay that a request may ask for [default: 3653d, ten years]
    #[arg(long, env = "KDELAY_MAX_DELAY", value_name = "DURATION", value_parser = parse_duration)]
    pub(super) max_delay: Option<Duration>,
    /// The format of requests: kdelay or etf1 [default: kdelay]
    #[arg(long, env = "KDELAY_DIALECT", value_name = "NAME")]
    pub(super) dialect: Option<Dialect>,
}

#[derive(Args)]
pub(super) struct LimitOptions {
    /// Messages a second that the whole cluster may deliver to a target. Repeatable
    #[arg(long, env = "KDELAY_RATE_LIMIT", value_name = "TARGET=N", value_delimiter = ',')]
    #[arg(value_parser = rate_limit)]
    pub(super) rate_limit: Vec<(String, f64)>,
}

#[derive(Args)]
pub(super) struct HttpOptions {
    /// The address for probes, metrics, the API and the console [default: 127.0.0.1:9470]
    #[arg(long, env = "KDELAY_HTTP", value_name = "ADDR", value_parser = address)]
    pub(super) http: Option<SocketAddr>,
    #[command(flatten)]
    pub(super) token: TokenOptions,
    /// Serve HTTPS with this PEM certificate chain, which is read again when it changes
    #[arg(long, env = "KDELAY_TLS_CERT", value_name = "FILE")]
    pub(super) tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, env = "KDELAY_TLS_KEY", value_name = "FILE")]
    pub(super) tls_key: Option<PathBuf>,
    /// The PEM certificates that vouch for the other instances [default: the root that --tls-cert
    /// ends with, or else the system's]
    #[arg(long, env = "KDELAY_TLS_CA", value_name = "FILE")]
    pub(super) tls_ca: Option<PathBuf>,
}

/// The options of a command that writes to the intake by itself.
#[derive(Args)]
pub(crate) struct ProducerOptions {
    #[command(flatten, next_help_heading = "Kafka")]
    kafka: KafkaOptions,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten, next_help_heading = "The intake's rules, to check requests by")]
    rules: RuleOptions,
}

pub(super) fn intake_topic(text: &str) -> Result<String, String> {
    // The longest of the companion topics needs a legal name too.
    let legal = |name: &str| Rules::default().check_target(name).is_ok();
    if legal(text) && legal(&format!("{text}.events")) {
        return Ok(text.to_owned());
    }
    Err("use 1 to 242 ASCII letters, digits, dots, underscores or hyphens, with no __ first".into())
}

fn target_pattern(text: &str) -> Result<String, String> {
    let pattern = text.trim();
    match Rules::default().check_target(&pattern.replace('*', "x")) {
        Ok(()) => Ok(pattern.to_owned()),
        Err(_) => Err("no target can match this; use a topic name, with * for anything".into()),
    }
}

fn rate_limit(text: &str) -> Result<(String, f64), String> {
    let (target, rate) = text.split_once('=').ok_or("write it as TARGET=N, such as emails=100")?;
    target_rate(target.trim(), rate.trim())
}

pub(crate) fn target_rate(target: &str, rate: &str) -> Result<(String, f64), String> {
    Rules::default().check_target(target).map_err(|refusal| refusal.detail)?;
    match rate.parse::<f64>() {
        Ok(rate) if rate.is_finite() && rate > 0.0 => Ok((target.to_owned(), rate)),
        _ => Err("give messages a second as a number above 0, such as 100 or 0.5".into()),
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let form = "give HOST:PORT, such as 127.0.0.1:9470, or 0.0.0.0:9470 for every interface";
    let addresses = text.trim().to_socket_addrs().map_err(|error| format!("{error}; {form}"))?;
    // `localhost` is ::1 first on some systems, while the commands look at 127.0.0.1.
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| form.to_owned())
}

fn size(text: &str) -> Result<u64, String> {
    if text.trim().parse::<f64>().is_ok_and(|bare| bare != 0.0) {
        return Err("give a unit, such as 64MiB or 1GB".into());
    }
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "give a size such as 64MiB or 1GB".into())
}

fn delivery(text: &str) -> Result<Delivery, String> {
    match text.trim().to_ascii_lowercase().replace(['_', ' '], "-").as_str() {
        "exactly-once" => Ok(Delivery::ExactlyOnce),
        "at-least-once" => Ok(Delivery::AtLeastOnce),
        _ => Err("use exactly-once or at-least-once".into()),
    }
}

fn events(text: &str) -> Result<Events, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "named" => Ok(Events::Named),
        "all" => Ok(Events::All),
        "off" => Ok(Events::Off),
        _ => Err("use named, all or off".into()),
    }
}

fn overdue_limit(text: &str) -> Result<Duration, String> {
    match parse_duration(text).map_err(|error| error.to_string())? {
        // Elsewhere zero often means no limit. Here it would refuse every request that is due at once.
        Duration::ZERO => Err("give a limit above zero, such as 1d, or leave it out".into()),
        limit => Ok(limit),
    }
}

fn erase_after(text: &str) -> Result<Duration, String> {
    let limit = parse_duration(text).map_err(|error| error.to_string())?;
    let problem = "give 5s or more, such as 30d: each round copies all that is pending";
    if limit.as_secs() >= 5 { Ok(limit) } else { Err(problem.into()) }
}

fn partitioner(text: &str) -> Result<Partitioner, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "consistent" | "consistent_random" => Ok(Partitioner::Crc32),
        "murmur2" | "murmur2_random" => Ok(Partitioner::Murmur2),
        _ => Err("use consistent_random or murmur2_random".into()),
    }
}

fn group_protocol(text: &str) -> Result<GroupProtocol, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "classic" => Ok(GroupProtocol::Classic),
        "consumer" => Ok(GroupProtocol::Consumer),
        _ => Err("use classic or consumer".into()),
    }
}
