//! What operators have set for targets: pauses, rate limits and redirects.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::codec::{Decode, Encode};
use crate::position::IdsOffset;

/// Every frame repeats them all.
pub const MAX_OVERRIDES: usize = 256;

/// Messages a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Rate(u64);

impl Rate {
    /// `None` unless it is a number above zero.
    pub fn new(per_second: f64) -> Option<Self> {
        (per_second.is_finite() && per_second > 0.0).then_some(Self(per_second.to_bits()))
    }

    pub fn per_second(self) -> f64 {
        f64::from_bits(self.0)
    }
}

/// What holds for one target in place of its usual handling.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Override {
    pub rate: Option<Rate>,
    pub redirect: Option<Arc<str>>,
}

pub type Overrides = BTreeMap<String, Override>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pauses {
    /// Those that are paused, sorted.
    pub targets: Vec<String>,
    /// Stored in a section of its own, which the first release does not know.
    pub overrides: Overrides,
    /// Just past the latest change.
    pub changed_until: IdsOffset,
    /// Replaying `T.ids` from here gives all of them.
    pub replay_from: IdsOffset,
}

pub(crate) type StoredPauses = (Vec<String>, IdsOffset, IdsOffset);

impl Pauses {
    pub fn is_empty(&self) -> bool {
        self.targets.is_empty() && self.overrides.is_empty()
    }

    pub(crate) fn stored(&self) -> impl Encode {
        (&self.targets, self.changed_until, self.replay_from)
    }

    pub(crate) fn new(
        (targets, changed_until, replay_from): StoredPauses,
        overrides: Overrides,
    ) -> Self {
        Self { targets, overrides, changed_until, replay_from }
    }
}
