//! Tries a transaction, and compares this machine's clock with the broker's stamp on its record.
//!
//! Invariant: the transaction is aborted, so the service never reads the record.

use std::time::Duration;

use anyhow::{Result, bail};
use kdelay_kafka::client::{RDKafkaErrorCode, TransactionalProducer};
use kdelay_node::{ErrorKind, Producer, Report, Topics, Transactional};
use kdelay_protocol::UnixMillis;
use pollster::block_on;

use super::checks::Checks;
use super::result::CheckResult;
use crate::clock::now;
use crate::commands::intake::CONNECT_TIMEOUT as TIMEOUT;
use crate::commands::output;

/// A difference of clocks that users would notice in their deliveries.
const NOTICEABLE_SKEW: Duration = Duration::from_millis(250);
/// Short, since an open transaction on the intake holds up named messages.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(5);

impl Checks<'_> {
    pub(super) fn transaction(&self) -> Vec<CheckResult> {
        let Topics { intake, group, .. } = &self.intake.topics;
        let id = format!("{group}.doctor");
        let producer =
            TransactionalProducer::new(&self.settings.connection, &id, TRANSACTION_TIMEOUT)
                .map_err(Into::into)
                .and_then(|mut producer| block_on(producer.init(TIMEOUT)).map(|()| producer));
        let producer = match producer {
            Ok(producer) => producer,
            Err(error) if error.kind == ErrorKind::TransactionalIdDenied => {
                let problem =
                    format!("ids that begin with {group}. are denied by the broker's ACLs");
                let remedy = super::requirements::allow_transactions(self.commands, group);
                return vec![CheckResult::error("transactions", problem).remedy(remedy)];
            }
            Err(error) => {
                let remedy = "check that the brokers are healthy; if there are fewer than three, \
                              lower their transaction.state.log.replication.factor and .min.isr";
                return vec![CheckResult::error("transactions", error.detail).remedy(remedy)];
            }
        };
        let clock = match self.stamps(producer) {
            Ok(Some(stamps)) => compare_clocks(stamps),
            Ok(None) => {
                let why = format!("not compared: that needs {intake}, on LogAppendTime");
                CheckResult::warning("clock", why)
            }
            Err(error) => CheckResult::warning("clock", format!("not compared: {error}")),
        };
        vec![CheckResult::ok("transactions", format!("ids that begin with {group}. work")), clock]
    }

    /// This machine's clock before a record is sent, the broker's stamp, and the clock after.
    fn stamps(&self, mut producer: TransactionalProducer) -> Result<Option<[UnixMillis; 3]>> {
        let intake = &self.intake.topics.intake;
        let settings =
            self.cluster.topic_configs(&[intake], TIMEOUT)?.remove(0).unwrap_or_default();
        if settings.get("message.timestamp.type").is_none_or(|kind| kind != "LogAppendTime") {
            return Ok(None);
        }
        producer.begin()?;
        // The first record pays for connecting; the second is the measurement. Each has a key
        // because an etf1 intake is compacted.
        let mut send = || {
            let before = now();
            producer.send(intake, Some(0), Some(b"kdelay-doctor"), None, [].into_iter())?;
            block_on(producer.flush(TRANSACTION_TIMEOUT));
            match producer.reports().last() {
                Some(Report::Acked { .. }) => Ok([before, producer.acked_timestamp(), now()]),
                Some(Report::Failed(error)) => bail!("{error}"),
                _ => bail!("{}", RDKafkaErrorCode::OperationTimedOut),
            }
        };
        let sent = send().and_then(|_| send());
        let aborted = block_on(producer.abort(TIMEOUT));
        let stamps = sent?;
        aborted?;
        Ok(Some(stamps))
    }
}

fn compare_clocks([before, stamp, after]: [UnixMillis; 3]) -> CheckResult {
    let (skew, side, effect) = match (before.since(stamp), stamp.since(after)) {
        (ahead, _) if ahead >= NOTICEABLE_SKEW => (ahead, "ahead of", "short"),
        (_, behind) if behind >= NOTICEABLE_SKEW => (behind, "behind", "long"),
        _ => {
            let bound = output::span(after.since(stamp).max(stamp.since(before)));
            return CheckResult::ok("clock", format!("within {bound} of the broker's"));
        }
    };
    let skew = output::span(skew);
    let problem = format!("this machine is {skew} {side} the broker, so delays would run {effect}");
    CheckResult::error("clock", problem).remedy("timedatectl set-ntp true  # on both")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_round_trip_is_not_taken_for_skew() {
        let detail = |stamps: [u64; 3]| compare_clocks(stamps.map(UnixMillis)).detail;
        assert_eq!(detail([10_000, 10_900, 11_000]), "within 900ms of the broker's");
        assert!(detail([10_000, 8_000, 10_005]).contains("2.0s ahead of the broker"));
        assert!(detail([10_000, 10_505, 10_005]).contains("500ms behind the broker"));
    }
}
