//! What is stored and announced of requests whose effect depends on what is pending.

use kdelay_protocol::UnixMillis;

use crate::codec::{Decode, Encode};
use crate::notice::Version;

/// The latest request that set the time: a reschedule, or a replacement with `delay-max-wait`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Move {
    pub by: Version,
    #[bincode(with_serde)]
    pub due: UnixMillis,
    pub max_wait_ms: Option<u64>,
}

/// How far a series has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SeriesPlace {
    /// A hash of its timing headers.
    pub timing: u64,
    #[bincode(with_serde)]
    pub anchor: UnixMillis,
    pub occurrence: u64,
}

/// What a *run* of requests for one name adds up to: one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Summary {
    /// It also names the run.
    pub first: Version,
    /// The request whose record is delivered.
    pub winner: Version,
    /// Requests before this one count for nothing: it is a cancel, or a plain schedule.
    pub floor: Option<Version>,
    /// The winner takes the place of earlier records, as all but `keep` do.
    pub overwrites: bool,
    /// One of the requests is a replacement, which no remembered id stops.
    pub replaces: bool,
    /// No other shard has an earlier run that this one belongs to.
    pub is_confirmed: bool,
    /// The time that the first request gave, or a series' next.
    #[bincode(with_serde)]
    pub planned: UnixMillis,
    pub moved: Option<Move>,
    pub series: Option<SeriesPlace>,
    /// It has ended, and its id is remembered until this time.
    #[bincode(with_serde)]
    pub remembered_until: Option<UnixMillis>,
}

/// What a stored request is to its run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub enum Stage {
    /// It is the run's message, a superseded occurrence of it, or its remembered id.
    #[default]
    Holds,
    /// The same, and it waits for the reply to its offer.
    Offers,
    /// It came to a shard whose message was waiting for such a reply.
    Waits,
    /// It is dropped, unless a cancel turns out to lie between it and the run.
    Lost,
    /// Its overdue occurrences have gone to the run's winner, and come back if a plain registration
    /// turns out to lie between the two.
    Lent,
}

/// How far a stored request has come with the other shards.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Standing {
    pub stage: Stage,
    /// Counts its offers, and the times that it has had to ask anew. A notice may be applied twice.
    pub offers: u32,
    pub attempt: u32,
    /// An earlier run of its series is looking for a new holder, so its own stays for a while.
    pub behind: Option<Version>,
    /// The latest reschedule of its name, which may count only once it is in an earlier run.
    pub reschedule: Option<Move>,
    /// Another request relies on what it has answered.
    pub has_answered: bool,
    /// Having lost, it has had the winner checked for a cancel by tag or filter.
    pub has_checked: bool,
}

/// What a message knows of the requests around its own.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Condition {
    /// Of its own request alone.
    pub own: Summary,
    /// `None` while that is all of its run.
    pub merged: Option<Summary>,
    pub standing: Standing,
    /// Its target, which the frame does not give for an internal message.
    pub target: String,
}

impl Condition {
    pub fn run(&self) -> Summary {
        self.merged.unwrap_or(self.own)
    }
}

/// A message asks whether another shard has a run that it belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Ask {
    pub run: Summary,
    pub attempt: u32,
    pub is_superseded: bool,
    /// It has only just become a holder, and may have missed the asks of later requests.
    pub is_new: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Outcome {
    /// A later request has taken its place.
    Replaced,
    /// The id was pending or remembered. Later requests of its run start again.
    Dropped,
    /// Only earlier requests of its run belong to the holder's.
    StartsAgain,
}

/// A holder tells the request that has asked why it does not take over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Verdict {
    pub run: Summary,
    pub to: Version,
    /// The first request of the run that has asked.
    pub first: Version,
    pub outcome: Outcome,
    /// A `keep` with a timestamp up to this found the id pending, or remembered.
    #[bincode(with_serde)]
    pub pending_until: UnixMillis,
}

/// A holder offers its run to the request that has asked, or to what has replaced that in its shard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Offer {
    pub run: Summary,
    pub number: u32,
    pub to: Version,
    /// The first request of the run that has asked.
    pub first: Version,
    /// `None` if it is not to be accepted yet. The reply then has the request ask again.
    pub attempt: Option<u32>,
    /// The holder is willing to fire the occurrences that were due before the new one's request.
    pub keeps_overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Acceptance {
    pub by: Version,
    /// The first request of the run that it had until now.
    pub first: Version,
    pub leaves_overdue: bool,
}

/// The shard that an offer is for always replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct OfferReply {
    /// As in the offer.
    pub run: Summary,
    pub number: u32,
    pub accepted: Option<Acceptance>,
}
