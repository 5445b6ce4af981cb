//! The targets that one producer compresses. It cannot change a topic's codec.
//!
//! Invariant: a batch is compressed only for a target that has a record in it which needs that. So
//! a consumer that is sent only ordinary messages need not know the codec.

use std::collections::BTreeSet;
use std::sync::Arc;

use kdelay_engine::Batch;

use crate::broker::Producer;

#[derive(Default)]
pub(super) struct Codecs(BTreeSet<Arc<str>>);

impl Codecs {
    /// Sets those that the batch needs. False if only another producer can write it.
    pub(super) fn set_for(&mut self, batch: &Batch, producer: &mut impl Producer) -> bool {
        let is_needless = |target| self.0.contains(target) && !batch.compressed.contains(target);
        if batch.counts.delivered.iter().any(|(target, _)| is_needless(target)) {
            return false;
        }
        self.0.extend(batch.compressed.iter().cloned());
        batch.compressed.iter().all(|target| producer.compress(target))
    }
}
