//! What a node is started with.

use std::collections::BTreeMap;
use std::time::Duration;

use kdelay_protocol::COMPANION_SUFFIXES;
use kdelay_slotlog::FileLimits;

/// What a dead letter's headers add to a request.
pub const DEAD_LETTER_ROOM: usize = 16 << 10;
/// A request is held whole in one transaction, and twice over while it is encoded.
const LARGEST_REQUEST_BYTES: usize = 100 << 20;

#[derive(Clone, Debug)]
pub struct NodeSettings {
    pub instance_id: String,
    /// Where the other instances reach this one's API.
    pub advertised_url: String,
    /// For each intake.
    pub workers: usize,
    /// With fewer bytes free under the data directory, intake pauses.
    pub min_free_disk: u64,
    /// Keep a current copy of other instances' partitions too.
    pub standby: bool,
    /// Go on after the state topic or the intake was recreated or truncated.
    pub accept_data_loss: bool,
    /// Messages a second for each target, over the whole cluster.
    pub rate_limits: BTreeMap<String, f64>,
    /// The producers compress, so a record's size on the wire cannot be told beforehand.
    pub compresses: bool,
    /// The broker runs in this process and on its clock, so every step of that is believed.
    pub shares_clock: bool,
    pub limits: Limits,
}

/// Not for operators. The simulator shrinks these so that a short run meets every limit.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The largest record of `T.state`.
    pub piece_bytes: usize,
    /// The most that a producer joins into one record batch.
    pub record_batch_bytes: usize,
    pub files: FileLimits,
    /// With this much waiting for the disk, no more requests are read.
    pub disk_queue_bytes: usize,
    /// Requests parsed before deliveries get their turn: about two milliseconds' worth.
    pub records_per_turn: usize,
    /// At once, for each worker. Each has a task and a Kafka client.
    pub restores: usize,
    pub topics_per_producer: usize,
    /// A partition that comes back sooner finds its cache.
    pub keep_unused_caches: Duration,
    /// With standbys, how long the log is kept for them once it could be trimmed.
    pub trim_lag: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            piece_bytes: kdelay_slotlog::MAX_PIECE_BYTES,
            record_batch_bytes: 1_000_000,
            files: FileLimits::default(),
            disk_queue_bytes: 16 << 20,
            records_per_turn: 2_048,
            restores: 16,
            topics_per_producer: 20_000,
            keep_unused_caches: Duration::from_secs(600),
            trim_lag: Duration::from_secs(10),
        }
    }
}

/// The names that go with one intake.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topics {
    pub intake: String,
    pub state: String,
    pub ids: String,
    pub dead: String,
    pub events: String,
    /// Which dead letters have been dealt with, and how far each import has come.
    pub done: String,
    /// The consumer group. Transactional ids begin with this and a dot.
    pub group: String,
}

impl Topics {
    pub fn of(intake: &str) -> Self {
        let [state, ids, dead, events, done] = COMPANION_SUFFIXES.map(|it| format!("{intake}{it}"));
        let group = format!("kdelay.{intake}");
        Self { intake: intake.to_owned(), state, ids, dead, events, done, group }
    }
}

/// What a node must know of an intake's topics when it starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub partitions: u32,
    pub dead_max_bytes: usize,
}

/// The largest request that is taken in, given the size limit of the dead-letter topic.
pub fn max_request_bytes(dead_max_bytes: usize) -> usize {
    dead_max_bytes.saturating_sub(DEAD_LETTER_ROOM).min(LARGEST_REQUEST_BYTES)
}
