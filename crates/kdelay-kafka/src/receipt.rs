//! The note that a transaction leaves in the metadata of each group offset that it commits.
//!
//! Invariant: nothing is lost without it. It lets a new owner notice a truncated log and fence its
//! predecessor, and lets instances find one another, trim `T.ids`, and see how far a partition whose
//! intake is paused has been read.

use std::borrow::Cow;

use kdelay_engine::{Batch, CommittedFrame};
use kdelay_slotlog::IntakeOffset;
use kdelay_slotlog::LogOffset;
use serde::{Deserialize, Serialize};

use crate::client::Committed;
use crate::intake::Intake;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Receipt<'a> {
    /// The identity of the log, and the sequence number of the frame that went with the offset.
    pub log: u64,
    pub sequence: u64,
    /// The shard needs nothing of `T.ids` below this offset.
    pub ids: u64,
    /// The transactional id, and the one that its worker would go on with.
    pub writer: Cow<'a, str>,
    pub successor: Cow<'a, str>,
    pub instance: Cow<'a, str>,
    pub url: Cow<'a, str>,
    /// How many messages the shard held after that frame.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<u64>,
    /// That frame's floor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trim_offset: Option<u64>,
    /// How far named requests have been announced, if intake is paused and that is past the offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announced: Option<u64>,
}

/// Every named request of the partition below this offset has been announced on `T.ids`.
pub(crate) fn announced(committed: Option<&Committed>) -> IntakeOffset {
    let peeked = Receipt::of(committed).and_then(|receipt| receipt.announced);
    IntakeOffset(peeked.or(committed.map(|it| it.offset)).unwrap_or(0))
}

/// The group offsets that go with a batch, each with its receipt.
pub(crate) fn offsets(
    batch: &Batch,
    intake: &Intake,
    writer: &str,
    successor: &str,
) -> Vec<(i32, u64, String)> {
    let frames = batch.frames.iter().zip(&batch.pending);
    let offsets = frames.map(|((partition, frame), &pending)| {
        let receipt = Receipt {
            log: frame.header.log_id,
            sequence: frame.header.sequence,
            ids: frame.ids_trim_offset().0,
            writer: writer.into(),
            successor: successor.into(),
            instance: intake.process.instance_id.as_str().into(),
            url: intake.settings().advertised_url.as_str().into(),
            pending: Some(pending),
            announced: batch.announced.get(partition).map(|offset| offset.0),
            trim_offset: Some(frame.header.trim_offset.0),
        };
        (*partition, frame.header.intake_position.0, receipt.to_metadata())
    });
    offsets.collect()
}

impl Receipt<'_> {
    /// `None` if there is no offset, or if something other than kdelay committed it.
    pub(crate) fn of(committed: Option<&Committed>) -> Option<Self> {
        serde_json::from_str(&committed?.metadata).ok()
    }

    pub(crate) fn to_metadata(&self) -> String {
        serde_json::to_string(self).expect("numbers and text serialise")
    }

    pub(crate) fn last_committed(&self) -> CommittedFrame {
        CommittedFrame {
            log_id: self.log,
            sequence: self.sequence,
            pending: self.pending,
            trim_offset: self.trim_offset.map(LogOffset),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_releases_receipt_is_read_and_later_fields_are_passed_over() {
        let text = r#"{"log":7,"sequence":2,"ids":5,"writer":"w","successor":"s","instance":"i","url":"u"}"#;
        let read =
            |metadata: &str| Receipt::of(Some(&Committed { offset: 0, metadata: metadata.into() }));
        assert_eq!(read(text).unwrap().to_metadata(), text);
        assert_eq!(read(&text.replace('}', r#","more":1}"#)), read(text));
        assert_eq!(read(""), None);
    }
}
