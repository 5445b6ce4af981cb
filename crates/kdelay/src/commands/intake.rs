//! Writes requests straight to an intake, which needs no running service.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use kdelay_kafka::client::{Cluster, Sender};
use kdelay_node::ErrorKind;

use crate::config::ProducerConfig;
use crate::message::{CheckedRequest, SentRequest};

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than the sender's own limit, so that its error is the one reported.
const SEND_TIMEOUT: Duration = Duration::from_secs(35);

pub(super) struct IntakeProducer<'a> {
    pub(super) config: &'a ProducerConfig,
    pub(super) partitions: usize,
    pub(super) cluster: Cluster,
    pub(super) sender: Sender,
}

impl<'a> IntakeProducer<'a> {
    pub(super) fn open(config: &'a ProducerConfig) -> Result<Self> {
        let topic = &config.intake;
        let sender = Sender::new(&config.connection)?;
        let cluster = Cluster::connect(&config.connection, CONNECT_TIMEOUT)
            .map_err(|error| anyhow!("{error}\n help: {}", error.connection_remedy()))?;
        match cluster.describe_topics(&[topic], CONNECT_TIMEOUT)?.remove(0) {
            Ok(info) => Ok(Self { config, partitions: info.partitions.len(), cluster, sender }),
            Err(error) if error.kind == ErrorKind::Missing => bail!(
                "the intake {topic} does not exist\n \
                 help: check --intake; `kdelay serve` creates it at its first start"
            ),
            Err(error) => bail!("--intake {topic}: {error}"),
        }
    }

    pub(super) fn send(&self, checked: CheckedRequest) -> Result<SentRequest> {
        let ProducerConfig { intake, rules, .. } = self.config;
        let partition = checked.partition(self.partitions);
        let sent =
            checked.record.view(|it| self.sender.send(intake, partition, it, SEND_TIMEOUT))?;
        Ok(checked.sent(rules, intake, sent))
    }
}

/// Explains a refusal, which speaks of headers, to someone who gave flags or fields.
pub(super) fn refused(problem: impl std::fmt::Display) -> anyhow::Error {
    anyhow!(
        "{problem}\n help: --target sets delay-target, and so on. If the intake has defaults or \
         other limits, give this command the service's --config or the same flags"
    )
}
