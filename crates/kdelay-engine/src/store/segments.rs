//! Decides how far the state log may be trimmed.
//!
//! Invariant: every pending message has a committed copy at or above the trim offset.

use std::collections::VecDeque;

use kdelay_slotlog::{LogOffset, LogSegment};

/// Segments grow with the log, so that there are about this many at most.
const MOST_SEGMENTS: u64 = 256;

/// The log from its trim offset up, and how many of each segment's bytes are still pending.
#[derive(Default)]
pub(crate) struct Segments {
    segments: VecDeque<(LogSegment, u64)>,
    log_bytes: u64,
    newest_is_closed: bool,
}

impl Segments {
    pub(crate) fn from_checkpoint(segments: &[LogSegment]) -> Self {
        let log_bytes = segments.iter().map(|segment| segment.bytes).sum();
        let segments = segments.iter().map(|&segment| (segment, 0)).collect();
        Self { segments, log_bytes, newest_is_closed: false }
    }

    pub(crate) fn to_checkpoint(&self) -> Vec<LogSegment> {
        self.segments.iter().map(|&(segment, _)| segment).collect()
    }

    pub(crate) fn live_bytes(&self) -> Vec<u64> {
        self.segments.iter().map(|&(_, live)| live).collect()
    }

    /// Changes nothing if there are none. `None` if they are not of these segments.
    pub(crate) fn set_live_bytes(&mut self, all: &[u64]) -> Option<()> {
        self.segments.iter_mut().zip(all).for_each(|((_, live), &bytes)| *live = bytes);
        (all.is_empty() || all.len() == self.segments.len()).then_some(())
    }

    pub(crate) fn oldest(&self) -> u32 {
        self.segments.front().map_or(0, |(segment, _)| segment.id)
    }

    /// Counts a frame, and returns the segment that it falls in.
    pub(crate) fn append(&mut self, start: LogOffset, bytes: u64, least_bytes: u64) -> u32 {
        let full = least_bytes.max(self.log_bytes / MOST_SEGMENTS);
        self.log_bytes += bytes;
        let closed = std::mem::take(&mut self.newest_is_closed);
        match self.segments.back_mut() {
            Some((segment, _)) if segment.bytes < full && !closed => {
                segment.bytes += bytes;
                segment.id
            }
            newest => {
                let id = newest.map_or(0, |(segment, _)| segment.id.wrapping_add(1));
                self.segments.push_back((LogSegment { id, start, bytes }, 0));
                id
            }
        }
    }

    /// How many segments lie before this one.
    pub(crate) fn rank(&self, id: u32) -> usize {
        id.wrapping_sub(self.oldest()) as usize
    }

    pub(crate) fn live_bytes_mut(&mut self, id: u32) -> Option<&mut u64> {
        let rank = self.rank(id);
        self.segments.get_mut(rank).map(|(_, live)| live)
    }

    /// Drops the oldest segments while nothing in them is pending. The newest holds the header.
    pub(crate) fn release(&mut self) {
        while let Some(&(oldest, 0)) = self.segments.front().filter(|_| self.segments.len() > 1) {
            self.log_bytes -= oldest.bytes;
            self.segments.pop_front();
        }
    }

    pub(crate) fn trim_offset(&self) -> LogOffset {
        self.segments.front().map_or(LogOffset(0), |(segment, _)| segment.start)
    }

    pub(crate) fn log_bytes(&self) -> u64 {
        self.log_bytes
    }

    /// Makes the next frame begin a segment.
    pub(crate) fn close_newest(&mut self) {
        self.newest_is_closed = true;
    }

    /// Where the oldest segments that hold about `live_bytes` end. Never takes in the newest.
    pub(crate) fn cut(&self, live_bytes: u64) -> Option<LogOffset> {
        let mut taken = 0;
        let older = self.segments.iter().zip(self.segments.iter().skip(1));
        let within = older.take_while(|((_, live), _)| {
            let wanted = taken <= live_bytes;
            taken += live;
            wanted
        });
        within.last().map(|(_, (next, _))| next.start)
    }

    /// How many segments begin below `offset`.
    pub(crate) fn count_below(&self, offset: LogOffset) -> usize {
        self.segments.partition_point(|(segment, _)| segment.start < offset)
    }
}
