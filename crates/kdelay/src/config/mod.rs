//! Settles the configuration: flags over `KDELAY_*` variables, over the TOML file, over defaults.
//!
//! Invariant: whatever can be refused without a broker is refused here, by the name of its flag.

mod file;
mod options;
mod properties;
mod settings;
mod text;
mod token;

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgMatches, FromArgMatches};
use kdelay_kafka::client::{Connection, TokenSource};
use kdelay_node::Topics;
use kdelay_protocol::Rules;

use file::{ConfigFile, KeyValue};
use options::{
    Auth, HttpOptions, InstanceOptions, IntakeOptions, KafkaOptions, LimitOptions, RuleOptions,
    Selection,
};
pub(crate) use options::{LocalOptions, ProducerOptions, ServeOptions, target_rate};
pub(crate) use settings::{IntakeSettings, Settings};
pub(crate) use token::{NamedToken, Role, Token, TokenOptions};

use crate::logging::LogOptions;
use crate::tls::TlsFiles;

const DEFAULT_INTAKE: &str = "delay";
const DEFAULT_BROKERS: &str = "127.0.0.1:9092";
const DEFAULT_HTTP_PORT: u16 = 9470;
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub(crate) struct ServerConfig {
    pub(crate) settings: Settings,
    pub(crate) http: SocketAddr,
    pub(crate) tokens: Vec<NamedToken>,
    pub(crate) tls: TlsFiles,
    pub(crate) log: LogOptions,
}

/// What a command needs to write to one intake.
pub(crate) struct ProducerConfig {
    pub(crate) connection: Connection,
    pub(crate) intake: String,
    pub(crate) rules: Rules,
}

/// The file, under one command's flags and variables.
struct Layers<'a> {
    file: ConfigFile,
    flags: &'a ArgMatches,
}

impl ServerConfig {
    /// From the matches of `ServeOptions`.
    pub(crate) fn for_cluster(flags: &ArgMatches) -> Result<Self> {
        let layers = Layers::read(flags)?;
        layers.config(layers.connection()?, layers.file.layered(&[], flags)?, LOOPBACK)
    }

    /// From the matches of `LocalOptions`. The file's Kafka and instance settings are not used.
    /// HTTP listens on `host` unless `--http` is given.
    pub(crate) fn for_embedded(
        flags: &ArgMatches,
        broker: &str,
        data_dir: &Path,
        host: IpAddr,
    ) -> Result<Self> {
        let instance = InstanceOptions { data_dir: Some(data_dir.into()), ..Default::default() };
        let connection = Connection::new(broker, Vec::new())?;
        let mut config = Layers::read(flags)?.config(connection, instance, host)?;
        config.settings.embedded = true;
        Ok(config)
    }

    /// Defaults alone, whatever the environment says, and any free HTTP port.
    pub(crate) fn for_demo(broker: &str, data_dir: &Path) -> Result<Self> {
        let flags = file::command::<LocalOptions>().try_get_matches_from(["--http=127.0.0.1:0"])?;
        Self::for_embedded(&flags, broker, data_dir, LOOPBACK)
    }
}

impl ProducerConfig {
    /// From the matches of `ProducerOptions`.
    pub(crate) fn new(flags: &ArgMatches) -> Result<Self> {
        let layers = Layers::read(flags)?;
        let [(intake, table)] = &layers.intakes()?[..] else {
            bail!("the file has several intakes\n help: choose one with --intake");
        };
        let rules = layers.rules(intake, layers.file.layered(table, flags)?)?;
        Ok(Self { connection: layers.connection()?, intake: intake.clone(), rules })
    }
}

impl<'a> Layers<'a> {
    fn read(flags: &'a ArgMatches) -> Result<Self> {
        Ok(Self {
            file: ConfigFile::read(Selection::from_arg_matches(flags)?.config.as_deref())?,
            flags,
        })
    }

    fn config(
        &self,
        connection: Connection,
        instance: InstanceOptions,
        http_host: IpAddr,
    ) -> Result<ServerConfig> {
        ensure!(
            instance.session_timeout.is_none_or(|it| (1..=1800).contains(&it.as_secs())),
            "--session-timeout must be from 1s to 30m"
        );
        let intakes = self.intakes()?.into_iter().map(|(topic, table)| self.intake(topic, table));
        let settings = Settings {
            connection,
            advertised_url: instance.advertise_url.clone().unwrap_or_default(),
            instance,
            rate_limits: self.rate_limits()?,
            embedded: false,
            intakes: intakes.collect::<Result<_>>()?,
        };
        let http: HttpOptions = self.file.layered(&[], self.flags)?;
        let token = match TokenOptions::from_arg_matches(self.flags)?.or_environment()? {
            Some(token) => Some(token),
            None => http.token.read()?,
        };
        let log = self.file.layered(&[], self.flags)?;
        ensure!(
            http.tls_cert.is_some() == http.tls_key.is_some(),
            "give both --tls-cert and --tls-key, or neither"
        );
        let tls = TlsFiles { identity: http.tls_cert.zip(http.tls_key), ca: http.tls_ca };
        let http = http.http.unwrap_or((http_host, DEFAULT_HTTP_PORT).into());
        Ok(ServerConfig { settings, http, tokens: NamedToken::all(&self.file, token)?, tls, log })
    }

    fn connection(&self) -> Result<Connection> {
        let options: KafkaOptions = self.file.layered(&[], self.flags)?;
        let brokers = match &options.brokers[..] {
            [] => DEFAULT_BROKERS.to_owned(),
            brokers => brokers.join(","),
        };
        let properties = properties::gather(&self.file, &options)?;
        let tokens = match (options.auth, options.oauth_token_file) {
            (Some(_), Some(_)) => bail!("give --auth or --oauth-token-file, not both"),
            (Some(Auth::AwsMskIam), None) => Some(TokenSource::AwsMskIam),
            (None, file) => file.map(TokenSource::File),
        };
        Ok(Connection::with_tokens(&brokers, properties.into_iter().collect(), tokens)?)
    }

    /// The intakes to work on, each with its table of the file.
    fn intakes(&self) -> Result<Vec<(String, &[KeyValue])>> {
        let named = self.file.layered::<Selection>(&[], self.flags)?.intake;
        if self.file.intakes.is_empty() {
            return Ok(vec![(named.unwrap_or_else(|| DEFAULT_INTAKE.to_owned()), &[])]);
        }
        if let Some(entry) = self.file.top.iter().find(|entry| entry.key == "intake") {
            return Err(self.file.error(entry, "[intakes.TOPIC] tables name the intakes already"));
        }
        let mut intakes = Vec::new();
        for (topic, table) in &self.file.intakes {
            options::intake_topic(topic).map_err(|why| anyhow!("[intakes.{topic:?}]: {why}"))?;
            if named.as_ref().is_none_or(|named| named == topic) {
                intakes.push((topic.clone(), &table[..]));
            }
        }
        ensure!(
            !intakes.is_empty(),
            "--intake {} has no table in the file\n help: add one, or leave out --intake",
            named.unwrap_or_default()
        );
        Ok(intakes)
    }

    fn intake(&self, topic: String, table: &[KeyValue]) -> Result<IntakeSettings> {
        let topics = Topics::of(&topic);
        for (other, _) in &self.file.intakes {
            let is_taken = [&topics.state, &topics.ids, &topics.dead, &topics.events, &topics.done]
                .contains(&other);
            ensure!(!is_taken, "{other} belongs to the intake {topic}, so it cannot be an intake");
        }
        let options: IntakeOptions = self.file.layered(table, self.flags)?;
        Ok(IntakeSettings { topics, rules: self.rules(&topic, options.rules.clone())?, options })
    }

    fn rules(&self, topic: &str, options: RuleOptions) -> Result<Rules> {
        // Intakes that only other instances serve are no targets either.
        let others = self.file.intakes.iter().map(|(other, _)| other).filter(|&it| it != topic);
        let rules = Rules {
            dialect: options.dialect.unwrap_or_default(),
            default_target: options.default_target,
            default_delay: options.default_delay,
            default_zone: options.default_zone,
            max_delay: options.max_delay.unwrap_or(Rules::default().max_delay),
            allowed_targets: options.allow_target,
            intakes: others.cloned().chain([topic.to_owned()]).collect(),
        };
        if let Some(target) = &rules.default_target {
            rules.check_target(target).with_context(|| format!("--default-target of {topic}"))?;
        }
        ensure!(
            rules.default_delay.is_none_or(|delay| delay <= rules.max_delay),
            "--default-delay of {topic} is longer than its --max-delay"
        );
        Ok(rules)
    }

    fn rate_limits(&self) -> Result<BTreeMap<String, f64>> {
        let from_file = self.file.rate_limits.iter().map(|entry| {
            options::target_rate(&entry.key, &entry.value())
                .map_err(|problem| self.file.error(entry, &problem))
        });
        let from_flags = LimitOptions::from_arg_matches(self.flags)?.rate_limit;
        from_file.chain(from_flags.into_iter().map(Ok)).collect()
    }
}
