//! What an engine is told about its intake, and the sizes and intervals that it works with.

use std::time::Duration;

use kdelay_protocol::Rules;

/// Which messages get events in `T.events`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Events {
    #[default]
    Named,
    All,
    Off,
}

impl Events {
    pub(crate) fn cover(self, named: bool) -> bool {
        self == Self::All || (self == Self::Named && named)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delivery {
    /// A delivery commits together with the frame that logs it.
    #[default]
    ExactlyOnce,
    /// It goes out at once, outside any transaction, and a later frame logs it.
    AtLeastOnce,
}

/// How the key of an etf1 delivery chooses its partition. Other deliveries always go by murmur2.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Partitioner {
    /// As librdkafka does by default.
    #[default]
    Crc32,
    /// As the Java client does.
    Murmur2,
}

#[derive(Clone, Debug)]
pub struct Config {
    pub intake: String,
    pub rules: Rules,
    pub events: Events,
    pub delivery: Delivery,
    /// How long a message waits for a missing or denied target.
    pub target_grace: Duration,
    /// How long an overdue named message waits for the other partitions' backlog.
    pub relay_wait: Duration,
    /// For the whole intake; each partition gets an even share.
    pub max_pending: Option<u64>,
    /// A request that is longer overdue than this when it is read is a dead letter.
    pub overdue_limit: Option<Duration>,
    /// The payload of a message that has ended leaves the log and the slot files within this.
    pub erase_after: Option<Duration>,
    pub partitioner: Partitioner,
    /// The size of these bytes under the codec for deliveries that are too large for their target.
    pub compressed_bytes: fn(&[u8]) -> usize,
    /// The most key, value and header bytes that still fit in a dead letter.
    pub max_request_bytes: usize,
    /// Whether requests are known to be stamped as they are appended, and so to arrive in order.
    pub log_append_time: bool,
    pub tuning: Tuning,
}

/// Not for operators. The simulator shrinks these so that a short run meets every limit.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// The narrowest log slot spans two to this power milliseconds.
    pub narrow_slot_bits: u32,
    /// A log slot that has grown to this is closed, and its window gets another.
    pub slot_bytes: u32,
    /// So is one with this many messages, which keeps its eviction short.
    pub slot_messages: u32,
    /// The most messages that stay in memory, over all of the intake's partitions.
    pub memory_messages: usize,
    /// A wide log slot with less than this is not worth splitting.
    pub split_bytes: u64,
    /// The least of `T.state` that is trimmed as one.
    pub segment_bytes: u64,
    /// How far the log, and the slot files, may exceed twice the live bytes.
    pub slack_bytes: u64,
    /// How much a split, a compaction or a snapshot moves at a time.
    pub move_bytes: usize,
    /// How long before its first due time a log slot enters the wheel.
    pub wheel_lead_ms: u64,
    /// How long before its due time a payload is read.
    pub read_ahead_ms: u64,
    /// Messages handled in one step of filling or turning the wheel.
    pub step_budget: usize,
    /// Payloads held ready for delivery, over all shards.
    pub read_ahead_bytes: usize,
    /// The most that one transaction takes in. It delivers up to twice as much.
    pub batch_bytes: usize,
    /// The most targets that one transaction delivers to. Each costs a request to a broker.
    pub batch_targets: usize,
    /// How long requests that are not due soon gather before they are committed.
    pub linger_ms: u64,
    pub checkpoint_ms: u64,
    /// While a target is paused, `T.ids` is kept trimmable to within this many offsets.
    pub pause_repeat_offsets: u64,
    /// A shard with this many announcements to apply takes no more, and reads them again later.
    pub queued_announcements: usize,
    /// The most cancels by tag or filter that are in force, over all of the intake's partitions.
    pub most_cancels: usize,
    /// For so many recent requests, over all partitions, a cancel by tag that is read late counts.
    pub most_tagged_answers: usize,
    /// At least once: the most deliveries that a worker has sent and not logged, and so may repeat.
    pub most_unlogged: usize,
    /// At least once: for how long after its seal a transaction that commits allows deliveries.
    pub lease_ms: u64,
}

impl Tuning {
    /// For one shard. With many, each has more than its share, or its cold slots would be tiny.
    pub fn shared_by(self, partitions: u32) -> Self {
        let share = |all: usize| all.div_ceil(partitions.clamp(1, 64) as usize);
        let (memory_messages, most_cancels) =
            (share(self.memory_messages), share(self.most_cancels));
        let most_tagged_answers = share(self.most_tagged_answers);
        Self { memory_messages, most_cancels, most_tagged_answers, ..self }
    }
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            narrow_slot_bits: 14,
            slot_bytes: 32 << 20,
            slot_messages: 1 << 15,
            memory_messages: 1 << 20,
            split_bytes: 1 << 20,
            segment_bytes: 1 << 20,
            slack_bytes: 8 << 20,
            move_bytes: 256 << 10,
            wheel_lead_ms: 5_000,
            read_ahead_ms: 500,
            step_budget: 8_192,
            read_ahead_bytes: 16 << 20,
            batch_bytes: 4 << 20,
            batch_targets: 128,
            linger_ms: 50,
            checkpoint_ms: 5_000,
            pause_repeat_offsets: 10_000,
            queued_announcements: 1 << 18,
            most_cancels: 1 << 19,
            most_tagged_answers: 1 << 18,
            most_unlogged: 10_000,
            lease_ms: 2_000,
        }
    }
}

impl Config {
    /// As a service has it unless it is told otherwise.
    pub fn new(intake: String, rules: Rules) -> Self {
        Self {
            intake,
            rules,
            events: Events::default(),
            delivery: Delivery::default(),
            target_grace: Duration::from_secs(3_600),
            relay_wait: Duration::from_secs(30),
            max_pending: None,
            overdue_limit: None,
            erase_after: None,
            partitioner: Partitioner::default(),
            compressed_bytes: <[u8]>::len,
            max_request_bytes: usize::MAX,
            log_append_time: false,
            tuning: Tuning::default(),
        }
    }
}

pub(crate) fn millis(span: Duration) -> u64 {
    span.as_millis().try_into().unwrap_or(u64::MAX)
}
