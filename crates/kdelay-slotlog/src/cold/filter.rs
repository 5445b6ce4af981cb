//! A filter of a run's names, so that nearly every lookup that would miss reads nothing.
//!
//! Names are hashes already, and a run has them in order. Their top bits choose a *bucket* of about
//! four names, and sixteen other bits are kept as a fingerprint. A directory says where each
//! bucket's fingerprints lie. That takes 2.3 bytes for a name, and one probe in 16,000 is a false
//! hit; a Bloom filter of this size would make several times as many.

use std::ops::Range;

/// A line of the directory: where its first bucket begins, and how far from there each one ends.
const LINE_BYTES: usize = 32;
const LINE_BUCKETS: usize = LINE_BYTES - size_of::<u32>();
const NAMES_PER_LINE: usize = 4 * LINE_BUCKETS;
/// A bucket that would end here or later is taken to hold every name.
const OVERFLOWED: u8 = u8::MAX;

/// In its stored form: the directory, and then the fingerprints.
#[derive(Default)]
pub(super) struct Filter {
    bytes: Vec<u8>,
    lines: usize,
}

/// The low 32 bits are left out, since superseded occurrences differ from their name in those.
fn fingerprint(name: u128) -> [u8; 2] {
    ((name >> 32) as u16).to_le_bytes()
}

fn lines_for(names: u64) -> usize {
    (names as usize).div_ceil(NAMES_PER_LINE)
}

impl Filter {
    pub(super) fn bytes_for(names: u64) -> usize {
        lines_for(names) * LINE_BYTES + 2 * names as usize
    }

    /// Follow with [`Self::push`] for exactly that many.
    pub(super) fn with_room(names: u64) -> Self {
        let mut bytes = Vec::with_capacity(Self::bytes_for(names));
        bytes.resize(lines_for(names) * LINE_BYTES, 0);
        Self { bytes, lines: lines_for(names) }
    }

    /// There are [`Self::bytes_for`] that many names.
    pub(super) fn from_stored(names: u64, bytes: Vec<u8>) -> Self {
        Self { bytes, lines: lines_for(names) }
    }

    pub(super) fn stored(&self) -> &[u8] {
        &self.bytes
    }

    /// Where the name's line begins, and its bucket in that line.
    #[inline]
    fn locate(&self, name: u128) -> (usize, usize) {
        let bucket = (((name >> 64) * (self.lines * LINE_BUCKETS) as u128) >> 64) as usize;
        (bucket / LINE_BUCKETS * LINE_BYTES, bucket % LINE_BUCKETS)
    }

    /// Names must come in order.
    pub(super) fn push(&mut self, name: u128) {
        let (line, bucket) = self.locate(name);
        let earlier = (self.bytes.len() - self.lines * LINE_BYTES) / 2;
        let (first, ends) = self.bytes[line..line + LINE_BYTES].split_at_mut(size_of::<u32>());
        if ends[LINE_BUCKETS - 1] == 0 {
            first.copy_from_slice(&(earlier as u32).to_le_bytes());
        }
        ends[bucket..].iter_mut().for_each(|end| *end = end.saturating_add(1));
        self.bytes.extend(fingerprint(name));
    }

    /// Where the fingerprints of the name's bucket lie. `None` if it has overflowed.
    #[inline]
    fn bucket(&self, name: u128) -> Option<Range<usize>> {
        let (line, bucket) = self.locate(name);
        let (first, ends) = self.bytes[line..line + LINE_BYTES].split_first_chunk()?;
        let at = |nth: u8| {
            self.lines * LINE_BYTES + 2 * (u32::from_le_bytes(*first) as usize + usize::from(nth))
        };
        let start = bucket.checked_sub(1).map_or(0, |before| ends[before]);
        (ends[bucket] < OVERFLOWED).then(|| at(start)..at(ends[bucket]))
    }

    /// Those of the names that it may hold. It takes several at a time through each step, so that
    /// their cache misses overlap.
    pub(super) fn hits(&self, names: &[u128]) -> Vec<u128> {
        const AT_ONCE: usize = 32;
        let mut hits = Vec::new();
        for names in names.chunks(AT_ONCE).filter(|_| self.lines > 0) {
            let mut buckets = [const { None }; AT_ONCE];
            buckets.iter_mut().zip(names).for_each(|(at, &name)| *at = self.bucket(name));
            let starts = buckets.iter().flatten().filter_map(|at| self.bytes.get(at.start));
            std::hint::black_box(starts.fold(0, |all, byte| all | byte));
            for (&name, bucket) in names.iter().zip(buckets) {
                let known = bucket.and_then(|at| self.bytes.get(at));
                if known.is_none_or(|it| it.as_chunks().0.contains(&fingerprint(name))) {
                    hits.push(name);
                }
            }
        }
        hits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(n: u128) -> u128 {
        let mixed = n.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        (mixed ^ mixed >> 64).wrapping_mul(0xda94_2042_e4dd_58b5_da94_2042_e4dd_58b5)
    }

    fn filter_of(names: &mut [u128]) -> Filter {
        names.sort_unstable();
        let mut filter = Filter::with_room(names.len() as u64);
        names.iter().for_each(|&name| filter.push(name));
        assert_eq!(filter.stored().len(), Filter::bytes_for(names.len() as u64));
        filter
    }

    #[test]
    fn every_name_is_found_and_few_others_are() {
        let mut names = Vec::from_iter((0..10_000).map(name));
        let filter = filter_of(&mut names);
        assert_eq!(filter.hits(&names), names);
        let false_hits = filter.hits(&Vec::from_iter((10_000..410_000).map(name))).len();
        assert!(false_hits < 40, "{false_hits}");
    }

    #[test]
    fn names_that_crowd_one_bucket_are_all_found() {
        let mut names = Vec::from_iter((0..600).map(|n| name(7) >> 64 << 64 | n << 32));
        names.extend((0..400).map(name));
        assert_eq!(filter_of(&mut names).hits(&names), names);
    }
}
