//! Works out from the delivery reports which targets spoilt a transaction.

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_engine::{Abort, Blame, Destination};

use crate::client::RDKafkaErrorCode::{self, *};
use crate::client::Report;

/// `None` if the code says nothing about the record or its topic.
pub(super) fn judge(code: RDKafkaErrorCode) -> Option<Blame> {
    match code {
        MessageSizeTooLarge
        | MessageBatchTooLarge
        | InvalidRecord
        | InvalidDifferentRecord
        | InvalidMessage
        | InvalidMessageSize
        | InvalidTimestamp
        | PolicyViolation
        | UnsupportedForMessageFormat => Some(Blame::Rejected(code.to_string())),
        PurgeQueue
        | PurgeInflight
        | Fatal
        | Fenced
        | ProducerFenced
        | InvalidProducerEpoch
        | State
        | InvalidTransactionalState
        | InvalidProducerIdMapping
        | UnknownProducerId
        | OutOfOrderSequenceNumber
        | QueueFull => None,
        _ => Some(Blame::Unavailable),
    }
}

/// `records` are the destinations and reports of the deliveries and dead letters that were sent.
pub(super) fn from_reports<'a>(records: impl Iterator<Item = (&'a Destination, Report)>) -> Abort {
    let mut failed: BTreeMap<Arc<str>, Blame> = BTreeMap::new();
    let mut unanswered: BTreeMap<Arc<str>, Blame> = BTreeMap::new();
    let (mut any_acked, mut any_purged, mut others_fault) = (false, false, false);
    for (destination, report) in records {
        match (destination, report) {
            (_, Report::Acked { .. }) => any_acked = true,
            (Destination::Dead, Report::Failed(code)) => others_fault |= judge(code).is_some(),
            (Destination::Dead, Report::Pending) => {}
            (Destination::Target { topic, .. }, Report::Pending) => {
                unanswered.insert(Arc::clone(topic), Blame::Unavailable);
            }
            (Destination::Target { topic, .. }, Report::Failed(code)) => match judge(code) {
                Some(blame) => _ = failed.entry(Arc::clone(topic)).or_insert(blame),
                None if matches!(code, PurgeQueue | PurgeInflight) => any_purged = true,
                // The producer's own state is at fault, as when the broker has forgotten its id.
                None => others_fault = true,
            },
        }
    }
    if !failed.is_empty() {
        Abort::Targets(failed.into_iter().collect())
    } else if any_acked && !unanswered.is_empty() {
        Abort::Targets(unanswered.into_iter().collect())
    } else if !others_fault && (any_purged || !unanswered.is_empty()) {
        // One bad partition keeps the coordinator from adding any to the transaction.
        Abort::SomeTarget
    } else {
        Abort::Unattributed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACKED: Report = Report::Acked { partition: 0, offset: 0 };

    fn verdict(reports: &[(&str, Report)]) -> String {
        let destination = |topic: &str| match topic {
            "dead" => Destination::Dead,
            _ => Destination::Target { topic: topic.into(), max_bytes: None },
        };
        let records: Vec<_> = reports.iter().map(|&(topic, it)| (destination(topic), it)).collect();
        match from_reports(records.iter().map(|(destination, report)| (destination, *report))) {
            Abort::Targets(blamed) => blamed.iter().map(|(topic, _)| &**topic).collect(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn only_the_targets_that_failed_or_stayed_silent_are_blamed() {
        let (purged, invalid) = (Report::Failed(PurgeQueue), Report::Failed(InvalidRecord));
        assert_eq!(verdict(&[("a", purged), ("b", invalid), ("c", Report::Pending)]), "b");
        assert_eq!(verdict(&[("a", ACKED), ("b", Report::Pending)]), "b");
        assert_eq!(verdict(&[("a", purged), ("b", purged)]), "SomeTarget");
        assert_eq!(verdict(&[("a", Report::Pending), ("b", Report::Pending)]), "SomeTarget");
        assert_eq!(verdict(&[("a", purged), ("dead", invalid)]), "Unattributed");
        assert_eq!(verdict(&[("a", purged), ("b", Report::Failed(UnknownProducerId))]), "Unattributed");
        assert_eq!(verdict(&[("a", ACKED), ("dead", Report::Pending)]), "Unattributed");
    }
}
