//! The HTTP side: probes, metrics, the console, the API and the calls between instances.
//!
//! Invariant: handlers block, so they run off the runtime's thread and in bounded numbers, and the
//! probes answer whatever else is going on.

mod access;
mod advance;
mod cancels;
mod changes;
pub(crate) mod connections;
mod console;
mod count;
mod counters;
mod dead;
mod error;
mod listing;
mod lookup;
mod overrides;
mod params;
mod pauses;
mod peers;
mod routes;
mod state;
mod stats;
mod trace;
pub(crate) mod wire;

pub(crate) use access::Access;
pub(crate) use dead::keep_count;
pub(crate) use error::ApiError;
pub(crate) use routes::router;
pub(crate) use state::AppState;
