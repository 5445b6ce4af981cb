//! Keeps each timer's value in one place while its entry moves from ring to ring.
//!
//! Invariant: no key is issued twice, so a stale one never matches a later timer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::mem;
use std::num::NonZeroU32;

const PAGE_CELLS: u32 = 4096;

/// A full page takes values again once it is down to this many, so that a steady turnover does not
/// change pages at every insert.
const REOPEN_AT: u32 = PAGE_CELLS / 8 * 7;

/// Names one timer of the wheel or queue that issued it.
///
/// Once the timer has expired or been cancelled the key is stale, and cancels nothing. A key takes
/// 8 bytes, and so does an `Option<Key>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    index: u32,
    stamp: NonZeroU32,
}

impl Key {
    fn page(self) -> usize {
        (self.index / PAGE_CELLS) as usize
    }

    fn cell(self) -> usize {
        (self.index % PAGE_CELLS) as usize
    }
}

enum Cell<T> {
    Vacant { next: u32 },
    Held { stamp: NonZeroU32, value: T },
}

impl<T> Cell<T> {
    fn answers_to(&self, key: Key) -> bool {
        #[cfg(test)]
        crate::work::count(1);
        matches!(self, Cell::Held { stamp, .. } if *stamp == key.stamp)
    }
}

struct Page<T> {
    cells: Vec<Cell<T>>,
    /// Head of the list of vacant cells, which ends at `cells.len()`.
    vacant: u32,
    held: u32,
    /// Outlives the cells. A page that runs out of stamps is never filled again.
    next_stamp: NonZeroU32,
    /// Whether this is the page being filled or one of those waiting their turn.
    open: bool,
}

impl<T> Page<T> {
    fn new() -> Self {
        Self { cells: Vec::new(), vacant: 0, held: 0, next_stamp: NonZeroU32::MIN, open: true }
    }

    fn has_room(&self) -> bool {
        self.held < PAGE_CELLS && self.next_stamp < NonZeroU32::MAX
    }

    fn release_if_empty(&mut self) {
        if self.held == 0 {
            self.cells = Vec::new();
            self.vacant = 0;
        }
    }
}

/// A slab in pages, so that it grows without moving values and shrinks as pages empty.
pub(crate) struct Values<T> {
    pages: Vec<Page<T>>,
    filling: u32,
    /// Lowest first, which lets the pages added for a burst drain.
    waiting: BinaryHeap<Reverse<u32>>,
    len: usize,
}

impl<T> Values<T> {
    pub(crate) fn new() -> Self {
        Self { pages: vec![Page::new()], filling: 0, waiting: BinaryHeap::new(), len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> Key {
        while !self.pages[self.filling as usize].has_room() {
            self.turn_page();
        }
        let page = &mut self.pages[self.filling as usize];
        let (cell, stamp) = (page.vacant, page.next_stamp);
        let held = Cell::Held { stamp, value };
        page.vacant = match page.cells.get_mut(cell as usize) {
            Some(vacant) => match mem::replace(vacant, held) {
                Cell::Vacant { next } => next,
                Cell::Held { .. } => unreachable!("a held cell is on the vacant list"),
            },
            None => {
                page.cells.push(held);
                cell + 1
            }
        };
        page.next_stamp = stamp.saturating_add(1);
        page.held += 1;
        self.len += 1;
        Key { index: self.filling * PAGE_CELLS + cell, stamp }
    }

    #[cold]
    fn turn_page(&mut self) {
        let page = &mut self.pages[self.filling as usize];
        page.open = false;
        page.release_if_empty();
        self.filling = match self.waiting.pop() {
            Some(Reverse(number)) => number,
            None => {
                let number = self.pages.len() as u32;
                assert!(number <= u32::MAX / PAGE_CELLS, "a wheel holds at most 2^32 timers");
                self.pages.push(Page::new());
                number
            }
        };
        let cells = &mut self.pages[self.filling as usize].cells;
        cells.reserve_exact(PAGE_CELLS as usize - cells.len());
    }

    #[inline]
    pub(crate) fn contains(&self, key: Key) -> bool {
        let cell = self.pages.get(key.page()).and_then(|page| page.cells.get(key.cell()));
        cell.is_some_and(|cell| cell.answers_to(key))
    }

    #[inline]
    pub(crate) fn remove(&mut self, key: Key) -> Option<T> {
        let page = self.pages.get_mut(key.page())?;
        let cell = page.cells.get_mut(key.cell()).filter(|cell| cell.answers_to(key))?;
        let Cell::Held { value, .. } = mem::replace(cell, Cell::Vacant { next: page.vacant })
        else {
            unreachable!("a vacant cell answered to a key")
        };
        page.vacant = key.cell() as u32;
        page.held -= 1;
        self.len -= 1;
        if !page.open && page.held <= REOPEN_AT {
            page.open = true;
            self.waiting.push(Reverse(key.page() as u32));
        }
        if key.page() != self.filling as usize {
            page.release_if_empty();
        }
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_out_of_stamps_never_repeats_a_key() {
        let mut values = Values::new();
        let mut stale = vec![values.insert(0)];
        values.remove(stale[0]);
        values.pages[0].next_stamp = NonZeroU32::new(u32::MAX - 2).unwrap();
        for value in 1..10 {
            let key = values.insert(value);
            assert!(stale.iter().all(|&old| values.remove(old).is_none()));
            assert_eq!(values.remove(key), Some(value));
            stale.push(key);
        }
    }

    #[test]
    fn a_timer_costs_what_the_readme_says() {
        assert_eq!(size_of::<Option<Key>>(), 8);
        assert_eq!(size_of::<crate::bucket::Entry>() + size_of::<Cell<u64>>(), 32);
        assert!(size_of::<crate::bucket::Entry>() + size_of::<Cell<u32>>() <= 28);
    }
}
