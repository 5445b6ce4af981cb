//! A record batch of format 2. The broker reads and stamps its header, and never opens its records.

use bytes::{BufMut, Bytes};
use kafka_protocol::ResponseError;

use crate::broker::Result;

// Where the header's fields begin.
const BASE_OFFSET: usize = 0;
const LENGTH: usize = 8;
const LEADER_EPOCH: usize = 12;
const MAGIC: usize = 16;
const CRC: usize = 17;
const ATTRIBUTES: usize = 21;
const LAST_OFFSET_DELTA: usize = 23;
const BASE_TIMESTAMP: usize = 27;
const MAX_TIMESTAMP: usize = 35;
const PRODUCER_ID: usize = 43;
const PRODUCER_EPOCH: usize = 51;
const BASE_SEQUENCE: usize = 53;
const RECORD_COUNT: usize = 57;
const RECORDS: usize = 61;

// Bits of the attributes.
const LOG_APPEND_TIME: i16 = 1 << 3;
const TRANSACTIONAL: i16 = 1 << 4;
const CONTROL: i16 = 1 << 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Producer {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

#[derive(Clone)]
pub(crate) struct RecordBatch(Vec<u8>);

impl RecordBatch {
    /// What a producer sent for one partition, which must be exactly one batch.
    pub(crate) fn parse(bytes: Bytes) -> Result<Self> {
        if bytes.len() <= RECORDS || bytes[MAGIC] != 2 {
            return Err(ResponseError::InvalidRecord);
        }
        let batch = Self(bytes.into());
        if u32::from_be_bytes(batch.get(CRC)) != batch.checksum() {
            return Err(ResponseError::CorruptMessage);
        }
        let is_sound = u32::from_be_bytes(batch.get(LENGTH)) as usize + LEADER_EPOCH == batch.len()
            && batch.count() > 0
            && batch.count() == i64::from(i32::from_be_bytes(batch.get(RECORD_COUNT)))
            && batch.attributes() & CONTROL == 0;
        is_sound.then_some(batch).ok_or(ResponseError::InvalidRecord)
    }

    /// The control batch that ends a producer's transaction in a partition.
    pub(crate) fn marker(producer: Producer, committed: bool, timestamp: i64) -> Self {
        let mut bytes = vec![0; RECORDS];
        // Lengths are zigzag varints: a record of 16 bytes, with a key of 4 and a value of 6.
        bytes.put_slice(&[32, 0, 0, 0, 8, 0, 0, 0, committed.into(), 12, 0, 0, 0, 0, 0, 0, 0]);
        let mut batch = Self(bytes);
        batch.set(LENGTH, ((batch.len() - LEADER_EPOCH) as u32).to_be_bytes());
        batch.set(MAGIC, [2]);
        batch.set(ATTRIBUTES, (TRANSACTIONAL | CONTROL).to_be_bytes());
        batch.set(BASE_TIMESTAMP, timestamp.to_be_bytes());
        batch.set(MAX_TIMESTAMP, timestamp.to_be_bytes());
        batch.set(PRODUCER_ID, producer.id.to_be_bytes());
        batch.set(PRODUCER_EPOCH, producer.epoch.to_be_bytes());
        batch.set(BASE_SEQUENCE, (-1_i32).to_be_bytes());
        batch.set(RECORD_COUNT, 1_i32.to_be_bytes());
        batch.set(CRC, batch.checksum().to_be_bytes());
        batch
    }

    fn get<const N: usize>(&self, at: usize) -> [u8; N] {
        *self.0[at..].first_chunk().expect("a batch has a whole header")
    }

    fn set<const N: usize>(&mut self, at: usize, field: [u8; N]) {
        self.0[at..at + N].copy_from_slice(&field);
    }

    fn checksum(&self) -> u32 {
        crc32c::crc32c(&self.0[ATTRIBUTES..])
    }

    fn attributes(&self) -> i16 {
        i16::from_be_bytes(self.get(ATTRIBUTES))
    }

    fn count(&self) -> i64 {
        i64::from(i32::from_be_bytes(self.get(LAST_OFFSET_DELTA))) + 1
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn base_offset(&self) -> i64 {
        i64::from_be_bytes(self.get(BASE_OFFSET))
    }

    pub(crate) fn end_offset(&self) -> i64 {
        self.base_offset() + self.count()
    }

    pub(crate) fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.get(MAX_TIMESTAMP))
    }

    pub(crate) fn log_append_time(&self) -> Option<i64> {
        (self.attributes() & LOG_APPEND_TIME != 0).then(|| self.max_timestamp())
    }

    pub(crate) fn producer(&self) -> Producer {
        let (id, epoch) = (self.get(PRODUCER_ID), self.get(PRODUCER_EPOCH));
        Producer { id: i64::from_be_bytes(id), epoch: i16::from_be_bytes(epoch) }
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.attributes() & TRANSACTIONAL != 0
    }

    /// Whether an idempotent producer has sent `earlier` again.
    pub(crate) fn repeats(&self, earlier: &Self) -> bool {
        let identity = PRODUCER_ID..RECORDS;
        self.producer().id >= 0 && self.0[identity.clone()] == earlier.0[identity]
    }

    pub(crate) fn set_log_append_time(&mut self, timestamp: i64) {
        self.set(ATTRIBUTES, (self.attributes() | LOG_APPEND_TIME).to_be_bytes());
        self.set(MAX_TIMESTAMP, timestamp.to_be_bytes());
        self.set(CRC, self.checksum().to_be_bytes());
    }

    /// It gets no leader epoch, so that no client asks whether the log has been truncated.
    pub(crate) fn set_base_offset(&mut self, offset: i64) {
        self.set(BASE_OFFSET, offset.to_be_bytes());
        self.set(LEADER_EPOCH, (-1_i32).to_be_bytes());
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use kafka_protocol::records::RecordBatchDecoder;

    use super::*;

    /// One transactional record.
    pub(crate) fn batch(producer: i64, sequence: i32) -> RecordBatch {
        let mut batch = RecordBatch::marker(Producer { id: producer, epoch: 0 }, true, 5);
        batch.set(ATTRIBUTES, TRANSACTIONAL.to_be_bytes());
        batch.set(BASE_SEQUENCE, sequence.to_be_bytes());
        batch.set(CRC, batch.checksum().to_be_bytes());
        batch
    }

    #[test]
    fn a_marker_is_a_control_record_that_says_how_the_transaction_ended() {
        for committed in [false, true] {
            let marker = RecordBatch::marker(Producer { id: 7, epoch: 2 }, committed, 5);
            let records = RecordBatchDecoder::decode(&mut marker.bytes()).unwrap().records;
            let [record] = &records[..] else { panic!("{records:?}") };
            assert_eq!((record.control, record.producer_id, record.producer_epoch), (true, 7, 2));
            assert_eq!(record.key.as_deref(), Some(&[0, 0, 0, committed.into()][..]));
        }
    }

    #[test]
    fn a_batch_that_is_cut_short_damaged_or_a_marker_is_refused() {
        let accepts = |bytes: &[u8]| RecordBatch::parse(Bytes::copy_from_slice(bytes)).is_ok();
        let good = batch(1, 0).0;
        assert!(accepts(&good));
        assert!((0..good.len()).all(|length| !accepts(&good[..length])));
        for at in (LENGTH..LEADER_EPOCH).chain(MAGIC..good.len()) {
            let mut damaged = good.clone();
            damaged[at] ^= 0x80;
            assert!(!accepts(&damaged), "byte {at}");
        }
        assert!(!accepts(RecordBatch::marker(Producer { id: 1, epoch: 0 }, true, 5).bytes()));
    }
}
