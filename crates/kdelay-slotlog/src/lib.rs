//! Every byte that kdelay stores: frames in `T.state`, notices in `T.ids`, and the local slot files.
//!
//! `docs/storage.md` describes the formats. Whatever a release wrote, later releases must read, so
//! a change to a stored type needs a new section or a new version.

mod cancel;
mod checkpoint;
mod codec;
mod cold;
mod condition;
mod data_dir;
mod disk;
mod error;
mod file_pair;
mod files;
mod frame;
mod imported;
mod index;
mod notice;
mod page_cache;
mod pauses;
mod payload;
mod piece;
mod position;

pub use cancel::{Cancel, CancelChanges, Filter, LoggedCancel, Selector};
pub use checkpoint::{
    CheckpointJob, ColdImage, ColdSlotImage, ColdTargetImage, LogSegment, ShardImage,
    UnfinishedRebuild, Window,
};
pub use codec::DecodeError;
pub use cold::{ColdAnswer, ColdEntry, ColdRead, DueKey, EntryFilter, Scan, Scanned};
pub use condition::{
    Acceptance, Ask, Condition, Move, Offer, OfferReply, Outcome, SeriesPlace, Stage, Standing,
    Summary, Verdict,
};
pub use data_dir::{DataDir, LocalDataDir};
pub use disk::{Directory, Disk};
pub use error::CacheError;
pub use files::{FileLimits, SlotChange, SlotFiles};
pub use frame::{
    Erasure, Features, Flags, Frame, FrameHeader, Inserted, Message, Name, NameHash, Removed,
};
pub use imported::{Imported, Role};
pub use index::{Extent, IndexEntry, PAYLOAD_OVERHEAD};
pub use notice::{Announcement, IdOp, Notice, Usage, Version};
pub use pauses::{MAX_OVERRIDES, Override, Overrides, Pauses, Rate};
pub use payload::{Meta, Options, Payload, Recurrence};
pub use piece::{Assembler, MAX_PIECE_BYTES, pieces};
pub use position::{IdsOffset, IntakeOffset, LogOffset, Serial, SlotId};
