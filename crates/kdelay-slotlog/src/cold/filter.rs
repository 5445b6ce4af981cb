//! A Bloom filter of a run's names, so that nearly every lookup that would miss reads nothing.
//!
//! A name sets eight bits of one 64-byte block, so a probe touches one cache line. Names are
//! hashes already, and their bits are used as they are.

/// About one probe in 3,500 is then a false hit. A new name probes every run of every shard.
const BITS_PER_NAME: usize = 20;
pub(super) const BLOCK_BYTES: usize = 64;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Block([u64; 8]);

/// A name, prepared for probing many filters.
pub(super) struct Probe {
    high_bits: u64,
    mask: Block,
}

impl Probe {
    /// The low 32 bits are left out, since superseded occurrences differ from their name in those.
    pub(super) fn new(name: u128) -> Self {
        let mask = Block(std::array::from_fn(|nth| 1 << ((name >> (32 + 6 * nth)) & 63)));
        Self { high_bits: (name >> 96) as u64, mask }
    }
}

#[derive(Default)]
pub(super) struct Filter(Vec<Block>);

impl Filter {
    pub(super) fn blocks_for(names: u64) -> usize {
        (names as usize * BITS_PER_NAME).div_ceil(8 * BLOCK_BYTES)
    }

    pub(super) fn with_room(names: u64) -> Self {
        Self(vec![Block::default(); Self::blocks_for(names)])
    }

    fn block_of(&self, probe: &Probe) -> usize {
        ((probe.high_bits * self.0.len() as u64) >> 32) as usize
    }

    pub(super) fn insert(&mut self, probe: &Probe) {
        let at = self.block_of(probe);
        self.0[at].0.iter_mut().zip(probe.mask.0).for_each(|(word, mask)| *word |= mask);
    }

    #[inline]
    pub(super) fn may_hold(&self, probe: &Probe) -> bool {
        self.0.get(self.block_of(probe)).is_some_and(|block| {
            block.0.iter().zip(probe.mask.0).fold(0, |unset, (word, mask)| unset | mask & !word)
                == 0
        })
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(self.0.len() * BLOCK_BYTES);
        self.0.iter().flat_map(|it| it.0).for_each(|word| out.extend(word.to_le_bytes()));
    }

    pub(super) fn decode(bytes: &[u8]) -> Self {
        let blocks = bytes.as_chunks::<8>().0.as_chunks::<8>().0.iter();
        Self(blocks.map(|words| Block(words.map(u64::from_le_bytes))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_is_found_and_few_others_are() {
        let name = |n: u128| {
            let mixed = n.wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
            Probe::new(
                (mixed ^ mixed >> 64).wrapping_mul(0xda94_2042_e4dd_58b5_da94_2042_e4dd_58b5),
            )
        };
        let mut filter = Filter::with_room(10_000);
        (0..10_000).for_each(|n| filter.insert(&name(n)));
        assert!((0..10_000).all(|n| filter.may_hold(&name(n))));
        let false_hits = (10_000..110_000).filter(|&n| filter.may_hold(&name(n))).count();
        assert!(false_hits < 50, "{false_hits}");
    }
}
