//! A cancel of many messages. A shard keeps it until it has removed them all.

use std::sync::Arc;

use kdelay_protocol::UnixMillis;

use crate::codec::{Decode, Encode};
use crate::frame::NameHash;
use crate::notice::Version;
use crate::position::{IdsOffset, LogOffset, Serial};

/// Which messages are meant. They must meet every condition.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, Encode, Decode, serde::Serialize, serde::Deserialize,
)]
#[serde(default)]
pub struct Filter {
    pub target: Option<String>,
    pub tags: Vec<Vec<u8>>,
    pub id_prefix: Option<Vec<u8>>,
    pub key: Option<Vec<u8>>,
    /// Names, in any case, and values.
    pub headers: Vec<(Vec<u8>, Vec<u8>)>,
    /// Only series.
    pub series: bool,
    /// When it joins its queue: from this time on, and before that.
    #[bincode(with_serde)]
    pub from: Option<UnixMillis>,
    #[bincode(with_serde)]
    pub until: Option<UnixMillis>,
    /// The same for its request's timestamp.
    #[bincode(with_serde)]
    pub requested_from: Option<UnixMillis>,
    #[bincode(with_serde)]
    pub requested_until: Option<UnixMillis>,
    /// Its request's partition, offset and timestamp.
    pub source: Option<(i32, u64, u64)>,
    /// No condition: the name of the token that cancels by it.
    pub by: Option<Arc<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Selector {
    /// Hashed like a name, with `*` for every target; and the request.
    Tag(NameHash, Version),
    /// With the offset of its notice, by which its progress is asked for.
    Filter(Box<Filter>, IdsOffset),
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Cancel {
    /// Rises with each cancel of the shard.
    pub number: u64,
    pub selector: Selector,
    /// It applies to messages below this serial whose request's timestamp is below that time.
    pub below: Serial,
    #[bincode(with_serde)]
    pub before: UnixMillis,
}

/// What one frame changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct CancelChanges {
    pub added: Vec<Cancel>,
    /// Those with lower numbers have nothing left to remove.
    pub done_below: u64,
}

/// A cancel that is in force, and where the frame that added it begins.
pub type LoggedCancel = (Cancel, LogOffset);
