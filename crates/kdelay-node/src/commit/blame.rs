//! Works out from the delivery reports which targets made a transaction fail.

use std::collections::BTreeMap;
use std::sync::Arc;

use kdelay_engine::{Abort, Blame, Destination};

use crate::broker::Report;
use crate::error::{ErrorKind, KafkaError};

/// `None` if the error says nothing about the record or its topic.
pub(super) fn from_error(error: &KafkaError) -> Option<Blame> {
    match error.kind {
        ErrorKind::Rejected => Some(Blame::Rejected(error.detail.clone())),
        ErrorKind::Purged | ErrorKind::Fenced | ErrorKind::ProducerState => None,
        _ => Some(Blame::Unavailable),
    }
}

/// `records` are the destinations and reports of the deliveries and dead letters that were sent.
pub(super) fn from_reports<'a>(
    records: impl Iterator<Item = (&'a Destination, &'a Report)>,
) -> Abort {
    let mut failed: BTreeMap<Arc<str>, Blame> = BTreeMap::new();
    let mut unanswered: BTreeMap<Arc<str>, Blame> = BTreeMap::new();
    let (mut any_acked, mut any_purged, mut others_fault) = (false, false, false);
    for (destination, report) in records {
        match (destination, report) {
            (_, Report::Acked { .. }) => any_acked = true,
            (Destination::Dead, Report::Failed(it)) => others_fault |= from_error(it).is_some(),
            (Destination::Dead, Report::Pending) => {}
            (Destination::Target { topic, .. }, Report::Pending) => {
                unanswered.insert(Arc::clone(topic), Blame::Unavailable);
            }
            (Destination::Target { topic, .. }, Report::Failed(error)) => match from_error(error) {
                Some(blame) => _ = failed.entry(Arc::clone(topic)).or_insert(blame),
                None if error.kind == ErrorKind::Purged => any_purged = true,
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

    fn blamed(reports: &[(&str, &Report)]) -> String {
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
        let (acked, silent) = (&Report::Acked { partition: 0, offset: 0 }, &Report::Pending);
        let kinds = [ErrorKind::Purged, ErrorKind::Rejected, ErrorKind::ProducerState];
        let [purged, invalid, expired] =
            &kinds.map(|kind| Report::Failed(KafkaError::new(kind, "").into()));
        assert_eq!(blamed(&[("a", purged), ("b", invalid), ("c", silent)]), "b");
        assert_eq!(blamed(&[("a", acked), ("b", silent)]), "b");
        assert_eq!(blamed(&[("a", purged), ("b", purged)]), "SomeTarget");
        assert_eq!(blamed(&[("a", silent), ("b", silent)]), "SomeTarget");
        assert_eq!(blamed(&[("a", purged), ("dead", invalid)]), "Unattributed");
        assert_eq!(blamed(&[("a", purged), ("b", expired)]), "Unattributed");
        assert_eq!(blamed(&[("a", acked), ("dead", silent)]), "Unattributed");
    }
}
