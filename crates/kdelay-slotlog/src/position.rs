//! The numbers that must never be mistaken for one another.

use std::fmt;

use crate::codec::{Decode, Encode};

macro_rules! position {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

position! {
    /// An offset in one partition of the intake.
    IntakeOffset
}
position! {
    /// An offset in one partition of `T.state`.
    LogOffset
}
position! {
    /// An offset in `T.ids`.
    IdsOffset
}
position! {
    /// A message's identity within its shard: its intake offset plus the log's serial base.
    ///
    /// The base is 0 until the intake is recreated, which starts its offsets again.
    Serial
}

/// Names a log slot's pair of files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct SlotId(pub u32);
