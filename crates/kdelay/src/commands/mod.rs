//! The commands other than `serve`.
//!
//! Invariant: data goes to standard output, and all else to standard error.

pub(crate) mod advance;
mod args;
mod bulk;
pub(crate) mod cancel;
pub(crate) mod change;
pub(crate) mod dead;
pub(crate) mod demo;
pub(crate) mod dev;
pub(crate) mod doctor;
pub(crate) mod export;
mod filter;
pub(crate) mod get;
pub(crate) mod import;
mod intake;
pub(crate) mod ls;
pub(crate) mod output;
pub(crate) mod overrides;
pub(crate) mod pause;
mod remote;
mod sandbox;
pub(crate) mod send;
pub(crate) mod stats;
pub(crate) mod trace;

pub(crate) use output::Exit;
