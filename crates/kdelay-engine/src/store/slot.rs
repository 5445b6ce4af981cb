//! A log slot, and the rule that picks a window for a due time.
//!
//! Each level of windows is sixteen times as wide as the one below. A message takes the widest
//! window that begins at least a quarter of its width from now, so there are about twenty a level.

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{ColdSlotImage, SlotId, Window};

use super::arena::ChunkId;

const LEVEL_BITS: u32 = 4;
const WIDEST_BITS: u32 = 48;
/// Takes what is long overdue, so that a paused target does not keep a slot for each past window.
pub(crate) const LONG_AGO: Window = Window { start: 0, end: 0 };
pub(crate) const NO_DUE: UnixMillis = UnixMillis(u64::MAX);

pub(crate) fn window_for(due: UnixMillis, now: UnixMillis, narrow_bits: u32) -> Window {
    if is_long_ago(due, now, narrow_bits) {
        return LONG_AGO;
    }
    let start_at = |bits: u32| due.0 >> bits << bits;
    let mut bits = narrow_bits;
    while bits + LEVEL_BITS <= WIDEST_BITS
        && start_at(bits + LEVEL_BITS) > now.0.saturating_add(1 << (bits + LEVEL_BITS - 2))
    {
        bits += LEVEL_BITS;
    }
    Window { start: start_at(bits), end: start_at(bits).saturating_add(1 << bits) }
}

pub(crate) fn is_long_ago(due: UnixMillis, now: UnixMillis, narrow_bits: u32) -> bool {
    now.0.saturating_sub(due.0) > 4 << narrow_bits
}

#[derive(Default)]
pub(crate) struct LogSlot {
    pub window: Window,
    /// Empty once it is cold.
    pub chunks: Vec<ChunkId>,
    /// Messages ever inserted here, and those still pending.
    pub inserted: u32,
    pub pending: u32,
    /// Bytes of its payload file, and those still pending.
    pub bytes: u32,
    pub live_bytes: u32,
    /// Bounds on the due times that it ever held.
    pub earliest: UnixMillis,
    pub latest: UnixMillis,
    /// Its first this many messages have been fed to the wheel.
    pub fed: u32,
    /// A lower bound on the due times of the rest.
    pub earliest_unfed: UnixMillis,
}

impl LogSlot {
    pub(crate) fn new(window: Window) -> Self {
        Self { window, earliest: NO_DUE, earliest_unfed: NO_DUE, ..Self::default() }
    }

    pub(super) fn from_image(image: &ColdSlotImage) -> Self {
        let ColdSlotImage { window, inserted, pending, bytes, live_bytes, .. } = *image;
        let (earliest, latest) = (image.earliest, image.latest);
        Self { inserted, pending, bytes, live_bytes, earliest, latest, ..Self::new(window) }
    }

    pub(super) fn to_image(&self, id: SlotId) -> ColdSlotImage {
        let Self { window, inserted, pending, bytes, live_bytes, earliest, latest, .. } = *self;
        ColdSlotImage { id, window, inserted, pending, bytes, live_bytes, earliest, latest }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn ten_years_of_due_times_need_few_windows_and_each_holds_its_due_time() {
        let now = UnixMillis(1_798_200_000_123);
        let mut windows = BTreeSet::new();
        let mut delay = 0;
        while delay < 3_653 * 86_400_000 {
            let due = UnixMillis(now.0 + delay);
            let window = window_for(due, now, 14);
            assert!((window.start..window.end).contains(&due.0));
            assert!(window.end - window.start <= (4 * delay).max(1 << 14));
            windows.insert(window);
            delay += 1 + delay / 1_000;
        }
        assert!(windows.len() < 150, "{} windows", windows.len());
    }
}
