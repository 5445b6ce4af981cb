//! The settings of one run.

use std::time::Duration;

use fastrand::Rng;
use kdelay_engine::{Config, Events, Tuning};
use kdelay_protocol::Rules;

/// The broker's clock when a run begins, in Unix milliseconds: a whole minute.
pub const START: u64 = 1_798_200_000_000;
/// A `relay_wait` that no run outlasts.
pub(crate) const PATIENT: Duration = Duration::from_secs(3_600);

#[derive(Clone, Debug)]
pub struct Setup {
    pub seed: u64,
    pub workers: usize,
    pub partitions: usize,
    pub config: Config,
    /// Messages a second for [`target::LIMITED`](crate::target::LIMITED).
    pub rate: f64,
    /// The largest record of `T.state`.
    pub piece_bytes: usize,
    /// How much the slot files buffer.
    pub buffer_bytes: usize,
    /// The longest that a call to Kafka or the disk takes.
    pub latency_ms: u64,
    pub accept_data_loss: bool,
    /// Prints what happens.
    pub trace: bool,
}

/// Production's sizes, on one worker with one partition.
impl Default for Setup {
    fn default() -> Self {
        let config = Config {
            intake: "delay".into(),
            rules: Rules { intakes: vec!["delay".into()], ..Rules::default() },
            events: Events::Named,
            target_grace: Duration::from_secs(2),
            relay_wait: Duration::from_secs(30),
            max_pending: None,
            overdue_limit: None,
            partitioner: Default::default(),
            compressed_bytes: <[u8]>::len,
            max_request_bytes: 1 << 20,
            tuning: Tuning::default(),
        };
        Self {
            seed: 0,
            workers: 1,
            partitions: 1,
            config,
            rate: 20.0,
            piece_bytes: kdelay_slotlog::MAX_PIECE_BYTES,
            buffer_bytes: 1 << 20,
            latency_ms: 2,
            accept_data_loss: false,
            trace: false,
        }
    }
}

pub(crate) fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Setup {
    /// Mostly with sizes so small that a short run meets every limit.
    pub(crate) fn drawn(seed: u64, rng: &mut Rng) -> Self {
        let mut setup = Self {
            seed,
            workers: rng.usize(1..=3),
            partitions: rng.usize(1..=4),
            piece_bytes: pick(rng, &[200, 1_000, 1 << 19]),
            buffer_bytes: pick(rng, &[0, 2_000, 1 << 20]),
            latency_ms: pick(rng, &[1, 3, 8]),
            ..Self::default()
        };
        let config = &mut setup.config;
        config.events = pick(rng, &[Events::Named, Events::All]);
        config.max_request_bytes = 3_000;
        config.max_pending = (rng.u8(..5) == 0).then(|| rng.u64(30..120));
        config.relay_wait = pick(rng, &[PATIENT, Duration::from_secs(2)]);
        if rng.u8(..8) > 0 {
            let segment_bytes = pick(rng, &[500, 3_000]);
            config.tuning = Tuning {
                narrow_slot_bits: rng.u32(4..=8),
                slot_bytes: pick(rng, &[2_000, 50_000]),
                split_bytes: pick(rng, &[1, 500]),
                segment_bytes,
                slack_bytes: segment_bytes * pick(rng, &[3, 8]),
                move_bytes: pick(rng, &[300, 3_000]),
                wheel_lead_ms: pick(rng, &[100, 400]),
                read_ahead_ms: pick(rng, &[30, 90]),
                step_budget: pick(rng, &[3, 64, 8_192]),
                staged_bytes: pick(rng, &[4_000, 100_000]),
                batch_bytes: pick(rng, &[2_000, 20_000]),
                batch_targets: pick(rng, &[4, 128]),
                linger_ms: pick(rng, &[5, 50]),
                checkpoint_ms: pick(rng, &[300, 2_000]),
                pause_repeat_offsets: pick(rng, &[5, 50]),
                queued_announcements: pick(rng, &[16, 1 << 18]),
            };
        }
        setup
    }
}
