//! The format of an export: JSON Lines, between a first line and a last that counts them.
//!
//! Invariant: whatever a release has exported, later releases must import.

mod bytes;
mod entry;
mod reader;
mod series;

pub(crate) use self::entry::{Entry, Line};
pub(crate) use self::reader::{Heading, Reader};
