//! All of the crate's `unsafe`: librdkafka's C API behind owning types.
//!
//! The `rdkafka` crate serves for partition lists and for reading settings. Its clients do not:
//! they read a broker's error code as a Rust enum, panic on some names and poll in steps of 100 ms.
//!
//! Invariant: whatever points into a client owns or borrows it, so the client is destroyed last.

pub(super) mod admin;
mod callbacks;
mod client;
mod config;
pub(super) mod fetch;
mod ffi;
pub(super) mod group;
mod list;
#[cfg(test)]
mod mock;
mod oauth;
pub(super) mod offsets;
pub(super) mod produce;
mod queue;
mod sys;
mod topic;

pub(super) use client::Client;
pub(super) use config::Config;
pub use ffi::exit;
pub(super) use list::offset_list;
pub(super) use topic::{Metadata, Topic};

#[cfg(test)]
mod tests;
