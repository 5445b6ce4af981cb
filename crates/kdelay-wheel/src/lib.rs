//! A hierarchical timing wheel with bounded work per step.
//!
//! It is made for timers that mostly fire, and may do so by the million. [`Wheel`] counts integer
//! ticks and has no clock; [`DelayQueue`] wraps it in [`Instant`](std::time::Instant)s.
//!
//! # A toy wheel
//!
//! A *ring* is a row of equally wide slots. Real rings have 64, which are 1 tick wide at level 0,
//! 64 at level 1, 4096 at level 2, and so on until level 10 spans every `u64`. Take rings of ten
//! slots instead, and timers at 7, 31, 34, 34 and 38. Inserting one appends it to its slot:
//!
//! ```text
//! tick 0    level 1   0..9: [7]   30..39: [34 31 38 34]
//! ```
//!
//! A slot with few timers is sorted when its first one is due, so the wheel sleeps until 7 and
//! expires that. Say that four are too many to sort in one step. Then the slot is *split* into a
//! ring of the level below. That starts one slot's width ahead, at 20, and with a budget of two
//! it takes two steps:
//!
//! ```text
//! tick 20   level 1   30..39: [34 31]
//!           level 0           └ 34: [34]   38: [38]
//!
//! tick 20   level 1   30..39: []
//!           level 0           └ 31: [31]   34: [34 34]   38: [38]
//! ```
//!
//! The wheel sleeps until 31, and finds that timer ready rather than behind three others. A bitmap
//! in each ring tells which slot is next, so empty ticks cost nothing. To the caller:
//!
//! ```
//! use kdelay_wheel::{Progress, Wheel};
//!
//! let mut wheel = Wheel::new(0);
//! for deadline in [7, 34, 31, 38, 34] {
//!     wheel.insert(deadline, ());
//! }
//!
//! let mut fired = Vec::new();
//! while let Some(now) = wheel.next_wake() {
//!     // A real caller sleeps until `now` here, and does its other work between steps.
//!     while wheel.advance(now, 2, |_, ()| fired.push(now)) == Progress::More {}
//! }
//! assert_eq!(fired, [7, 31, 34, 34, 38]);
//! ```
//!
//! Slots stand for absolute ticks and no hand moves over them, which is why the clock may jump
//! either way and a past deadline is no special case.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod bucket;
mod delay_queue;
mod ring;
#[cfg(test)]
mod tests;
mod values;
mod wheel;
#[cfg(test)]
mod work;

pub use delay_queue::DelayQueue;
pub use values::Key;
pub use wheel::{Progress, Wheel};

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
