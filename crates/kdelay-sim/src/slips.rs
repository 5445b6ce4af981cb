//! What an operator can do to kdelay's topics by mistake.

use kdelay_node::Committed;
use kdelay_slotlog::pieces;

use crate::kafka::log::Log;
use crate::kafka::topics::{Stored, Topics};
use crate::request::RawRecord;
use crate::runtime::clock::START;
use crate::sim::Sim;

/// Each but the last two concerns partition 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slip {
    GroupOffsetReset,
    GroupOffsetExpired,
    IntakeRecreated,
    /// Retention removes every request, read or not.
    IntakeExpired,
    /// The intake loses its last record.
    IntakeLostTail,
    StateRecreated,
    /// DeleteRecords takes the first half.
    StateLostHead,
    /// DeleteRecords takes the first quarter.
    StateLostQuarter,
    /// DeleteRecords takes all of it.
    StateEmptied,
    /// The committed records are copied to a new topic, which numbers them from 0.
    StateCopied,
    /// An unclean leader election takes the second half.
    StateLostTail,
    /// Another program writes a record to `T.state`.
    ForeignRecord,
    /// The log's first frame is written again at its end.
    RepeatedFrame,
    NewerFrame,
    IdsRecreated,
    /// The workers are pointed at an empty cluster, and keep their data directories.
    OtherCluster,
}

impl Sim {
    /// The promises do not say what survives a slip, so the model stops checking.
    pub fn slip(&mut self, slip: Slip) {
        self.model = None;
        let cluster = &mut *self.cluster.lock();
        let topics = &mut cluster.topics;
        let (intake, state) = (&mut topics.intake[0], &mut topics.state[0]);
        let stored = |key: &[u8], value: &[u8]| {
            let record =
                RawRecord { key: Some(key.into()), value: Some(value.into()), headers: Vec::new() };
            Stored { timestamp: START, log_append_time: true, record: record.into() }
        };
        match slip {
            Slip::GroupOffsetReset => {
                topics.offsets.insert(0, Committed { offset: 0, metadata: String::new() });
            }
            Slip::GroupOffsetExpired => _ = topics.offsets.remove(&0),
            Slip::IntakeRecreated => {
                *intake = Log::default();
                topics.offsets.remove(&0);
                topics.intake_id += 1;
            }
            Slip::IntakeExpired => _ = intake.delete_before(intake.end()),
            Slip::IntakeLostTail => intake.lose_from(intake.end() - 1),
            Slip::StateRecreated => *state = Log::default(),
            Slip::StateLostHead => _ = state.delete_before(state.end() / 2),
            Slip::StateLostQuarter => _ = state.delete_before(state.end() / 4),
            Slip::StateEmptied => _ = state.delete_before(state.end()),
            Slip::StateCopied => {
                let original = std::mem::take(state);
                for offset in original.start..original.end() {
                    original.committed(offset).map(|record| state.append(None, record.clone()));
                }
            }
            Slip::StateLostTail => state.lose_from(state.end() / 2),
            Slip::ForeignRecord => _ = state.append(None, stored(b"key", b"value")),
            Slip::RepeatedFrame => {
                let first = state.committed(state.start).expect("the log has a frame").clone();
                state.append(None, first);
            }
            Slip::NewerFrame => {
                for (key, value) in pieces(b"KDFR\x02 and whatever follows", 1 << 10) {
                    state.append(None, stored(&key, value));
                }
            }
            Slip::IdsRecreated => topics.ids = Log::default(),
            Slip::OtherCluster => {
                *topics = Topics::new(topics.intake.len());
                topics.cluster_id = "second";
            }
        }
    }
}
