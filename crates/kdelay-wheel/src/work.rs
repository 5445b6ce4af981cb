//! Counts entries inserted and keys looked up, for the tests that bound the work of a step.

use std::cell::Cell;

thread_local!(pub(crate) static WORK: Cell<usize> = const { Cell::new(0) });

pub(crate) fn count(work: usize) {
    WORK.set(WORK.get() + work);
}
