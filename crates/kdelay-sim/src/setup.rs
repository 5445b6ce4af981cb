//! The settings of one run.

use std::time::Duration;

use fastrand::Rng;
use kdelay_engine::{Config, Delivery, Events, Tuning};
use kdelay_node::Limits;
use kdelay_protocol::{Dialect, Rules};
use kdelay_slotlog::FileLimits;

use crate::kafka::topics::INTAKE;
use crate::targets;

const WEEK_MS: u64 = 7 * 86_400_000;
/// A `relay_wait` that no run outlasts.
pub(crate) const PATIENT: Duration = Duration::from_secs(3_600);

#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    /// Machines, each with one process.
    pub nodes: usize,
    /// In each process.
    pub workers: usize,
    pub partitions: usize,
    pub config: Config,
    /// Messages a second for each of [`target::ALL_LIMITED`](crate::target::ALL_LIMITED).
    pub rate: f64,
    pub limits: Limits,
    /// The producers compress, so a node cannot tell a record's size.
    pub compresses: bool,
    /// The longest that a call to Kafka takes.
    pub latency_ms: u64,
    /// The longest that a task waits for its turn.
    pub scheduling_us: u64,
    /// The group's session time-out and heartbeat interval.
    pub session_ms: u64,
    pub heartbeat_ms: u64,
    /// After how long the brokers forget a transactional id that is not used.
    pub id_expiry_ms: u64,
    pub standby: bool,
    pub accept_data_loss: bool,
    /// Prints what happens.
    pub trace: bool,
}

/// Production's sizes, on one node with one worker and one partition.
impl Default for Setup {
    fn default() -> Self {
        let config = Config {
            target_grace: Duration::from_secs(2),
            max_request_bytes: 1 << 20,
            ..Config::new(INTAKE.into(), Rules { intakes: vec![INTAKE.into()], ..Rules::default() })
        };
        Self {
            seed: 0,
            nodes: 1,
            workers: 1,
            partitions: 1,
            config,
            rate: 20.0,
            limits: Limits::default(),
            compresses: false,
            latency_ms: 2,
            scheduling_us: 50,
            session_ms: 600,
            heartbeat_ms: 20,
            id_expiry_ms: WEEK_MS,
            standby: false,
            accept_data_loss: false,
            trace: false,
        }
    }
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Setup {
    pub(crate) fn disk_delay_us(&self) -> u64 {
        self.latency_ms * 500
    }

    /// Mostly with sizes so small that a short run meets every limit.
    pub(crate) fn drawn(seed: u64, rng: &mut Rng) -> Self {
        let mut setup = Self {
            seed,
            nodes: pick(rng, &[1, 1, 2, 2, 3]),
            workers: pick(rng, &[1, 1, 2]),
            partitions: rng.usize(1..=4),
            rate: pick(rng, &[2.0, 20.0]),
            limits: Limits {
                piece_bytes: pick(rng, &[200, 1_000, 1 << 19]),
                files: FileLimits {
                    buffer_bytes: pick(rng, &[0, 2_000, 1 << 20]),
                    block_rows: pick(rng, &[1, 3, 128]),
                },
                trim_lag: Duration::from_secs(pick(rng, &[0, 2, 10])),
                disk_queue_bytes: pick(rng, &[1_000, 16 << 20]),
                records_per_turn: pick(rng, &[3, 2_048]),
                restores: pick(rng, &[1, 16]),
                topics_per_producer: pick(rng, &[6, 20_000, 20_000]),
                keep_unused_caches: Duration::from_secs(pick(rng, &[1, 2, 600])),
                ..Limits::default()
            },
            standby: rng.bool(),
            compresses: rng.u8(..8) == 0,
            scheduling_us: pick(rng, &[20, 200, 1_000]),
            session_ms: pick(rng, &[600, 600, 3_000, 10_000]),
            heartbeat_ms: pick(rng, &[20, 200]),
            id_expiry_ms: pick(rng, &[6_000, WEEK_MS]),
            latency_ms: pick(rng, &[1, 3, 8]),
            ..Self::default()
        };
        let config = &mut setup.config;
        config.events =
            if rng.u8(..20) == 0 { Events::Off } else { pick(rng, &[Events::Named, Events::All]) };
        config.rules.dialect = if rng.u8(..16) == 0 { Dialect::Etf1 } else { Dialect::Kdelay };
        if rng.bool() {
            config.compressed_bytes = targets::halved;
        }
        config.max_request_bytes = 3_000;
        config.max_pending = (rng.u8(..5) == 0).then(|| rng.u64(12..80));
        config.erase_after = (rng.u8(..4) == 0).then(|| Duration::from_secs(rng.u64(1..6)));
        config.relay_wait = pick(rng, &[PATIENT, Duration::from_secs(2)]);
        if rng.u8(..8) > 0 {
            let segment_bytes = pick(rng, &[500, 3_000]);
            config.tuning = Tuning {
                narrow_slot_bits: rng.u32(4..=8),
                slot_bytes: pick(rng, &[2_000, 50_000]),
                slot_messages: pick(rng, &[4, 1 << 15]),
                memory_messages: pick(rng, &[0, 8, 40, 1 << 20]),
                split_bytes: pick(rng, &[1, 500]),
                segment_bytes,
                slack_bytes: segment_bytes * pick(rng, &[3, 8]),
                move_bytes: pick(rng, &[300, 3_000]),
                wheel_lead_ms: pick(rng, &[100, 400]),
                read_ahead_ms: pick(rng, &[30, 90]),
                step_budget: pick(rng, &[3, 64, 8_192]),
                read_ahead_bytes: pick(rng, &[4_000, 100_000]),
                batch_bytes: pick(rng, &[2_000, 20_000]),
                batch_targets: pick(rng, &[4, 128]),
                linger_ms: pick(rng, &[5, 50]),
                checkpoint_ms: pick(rng, &[300, 2_000]),
                pause_repeat_offsets: pick(rng, &[5, 50]),
                most_cancels: pick(rng, &[8, 1 << 19]),
                queued_announcements: pick(rng, &[16, 1 << 18]),
                most_unlogged: pick(rng, &[3, 30, 10_000]),
                lease_ms: pick(rng, &[500, 2_000]),
                ..Tuning::default()
            };
        }
        // By the seed, so that a range of seeds can be narrowed to these.
        if seed % 5 == 4 {
            config.delivery = Delivery::AtLeastOnce;
        }
        setup
    }
}
