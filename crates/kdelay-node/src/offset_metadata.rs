//! What a transaction writes into the metadata of each group offset that it commits, as JSON.
//!
//! Invariant: nothing is lost without it. It lets a new owner notice a truncated log and fence the
//! last owner, and lets instances find one another, trim `T.ids`, and see how far a partition whose
//! intake is paused has been read.

use std::borrow::Cow;

use kdelay_engine::{Batch, CommittedFrame};
use kdelay_slotlog::{IntakeOffset, LogOffset};
use serde::{Deserialize, Serialize};

use crate::broker::Committed;
use crate::settings::NodeSettings;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OffsetMetadata<'a> {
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
    /// How far that frame lets the log be trimmed.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "floor")]
    pub trim_offset: Option<u64>,
    /// How far named requests have been announced, if intake is paused and that is past the offset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub announced: Option<u64>,
}

/// Every named request of the partition below this offset has been announced on `T.ids`.
pub(crate) fn announced(committed: &Option<Committed>) -> IntakeOffset {
    let read_ahead = OffsetMetadata::of(committed).and_then(|metadata| metadata.announced);
    IntakeOffset(read_ahead.or(committed.as_ref().map(|it| it.offset)).unwrap_or(0))
}

/// The group offsets that go with a batch, each with its metadata.
pub(crate) fn offsets(
    batch: &Batch,
    settings: &NodeSettings,
    writer: &str,
    successor: &str,
) -> Vec<(i32, u64, String)> {
    let frames = batch.frames.iter().zip(&batch.pending);
    let offsets = frames.map(|((partition, frame), &pending)| {
        let metadata = OffsetMetadata {
            log: frame.header.log_id,
            sequence: frame.header.sequence,
            ids: frame.ids_trim_offset().0,
            writer: writer.into(),
            successor: successor.into(),
            instance: settings.instance_id.as_str().into(),
            url: settings.advertised_url.as_str().into(),
            pending: Some(pending),
            announced: batch.announced.get(partition).map(|offset| offset.0),
            trim_offset: Some(frame.header.trim_offset.0),
        };
        (*partition, frame.header.intake_position.0, metadata.to_json())
    });
    offsets.collect()
}

impl OffsetMetadata<'_> {
    /// `None` if there is no offset, or if something other than kdelay committed it.
    pub(crate) fn of(committed: &Option<Committed>) -> Option<Self> {
        serde_json::from_str(&committed.as_ref()?.metadata).ok()
    }

    fn to_json(&self) -> String {
        serde_json::to_string(self).expect("numbers and text serialise")
    }

    pub(crate) fn frame(&self) -> CommittedFrame {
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
    fn what_releases_wrote_is_read_and_later_fields_are_passed_over() {
        let text = r#"{"log":7,"sequence":2,"ids":5,"writer":"w","successor":"s","instance":"i","url":"u"}"#;
        let read =
            |json: &str| OffsetMetadata::of(&Some(Committed { offset: 0, metadata: json.into() }));
        assert_eq!(read(text).unwrap().to_json(), text);
        assert_eq!(read(&text.replace('}', r#","floor":3}"#)).unwrap().trim_offset, Some(3));
        assert_eq!(read(&text.replace('}', r#","more":1}"#)), read(text));
        assert_eq!(read(""), None);
    }
}
