//! Hints that make reading cold files quicker. Only Linux has them; elsewhere reads simply wait.

use std::fs::File;
use std::ops::Range;

/// Returns how much the page cache held.
#[cfg(target_os = "linux")]
pub(crate) fn read_cached(file: &File, buffer: &mut [u8], at: u64) -> usize {
    use rustix::io::{ReadWriteFlags, preadv2};

    preadv2(file, &mut [std::io::IoSliceMut::new(buffer)], at, ReadWriteFlags::NOWAIT).unwrap_or(0)
}

/// Lets the disk work on all the ranges at once, where reading them would wait for each in turn.
#[cfg(target_os = "linux")]
pub(crate) fn announce(file: &File, ranges: &[Range<u64>]) {
    use rustix::fs::{Advice, fadvise};

    for range in ranges {
        let _ =
            fadvise(file, range.start, (range.end - range.start).try_into().ok(), Advice::WillNeed);
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn read_cached(_: &File, _: &mut [u8], _: u64) -> usize {
    0
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn announce(_: &File, _: &[Range<u64>]) {}
