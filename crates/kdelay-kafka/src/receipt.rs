//! The note that a transaction leaves in the metadata of each group offset that it commits.
//!
//! Invariant: nothing is lost without it. It lets a new owner notice a truncated log and fence its
//! predecessor, and lets instances find one another and trim `T.ids`.

use std::borrow::Cow;

use kdelay_engine::Witness;
use serde::{Deserialize, Serialize};

use crate::client::Committed;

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
}

impl Receipt<'_> {
    /// `None` if there is no offset, or if something other than kdelay committed it.
    pub(crate) fn of(committed: Option<&Committed>) -> Option<Self> {
        serde_json::from_str(&committed?.metadata).ok()
    }

    pub(crate) fn to_metadata(&self) -> String {
        serde_json::to_string(self).expect("numbers and text serialise")
    }

    pub(crate) fn witness(&self) -> Witness {
        Witness { log_id: self.log, sequence: self.sequence }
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
