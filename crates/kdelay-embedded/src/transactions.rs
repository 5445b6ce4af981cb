//! The transaction coordinator: producers' ids and epochs, and what their open transactions hold.
//!
//! Invariant: a transaction that is taken from here is passed to `State::complete`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{GroupId, TransactionalId};

use crate::batch::Producer;
use crate::broker::Result;
use crate::group::{Offsets, TopicPartition};

pub(crate) struct Transaction {
    pub(crate) producer: Producer,
    pub(crate) partitions: BTreeSet<TopicPartition>,
    pub(crate) offsets: BTreeMap<GroupId, Offsets>,
    deadline: Instant,
}

/// Who holds a transactional id.
struct Holder {
    producer: Producer,
    timeout: Duration,
    open: Option<Transaction>,
}

#[derive(Default)]
pub(crate) struct Transactions {
    holders: BTreeMap<TransactionalId, Holder>,
    last_producer_id: i64,
}

impl Transactions {
    pub(crate) fn new_producer(&mut self) -> Producer {
        self.last_producer_id += 1;
        Producer { id: self.last_producer_id, epoch: 0 }
    }

    /// Fences the id's holder, whose open transaction is returned to be aborted. A caller that
    /// says who it `was` must be that holder.
    pub(crate) fn init(
        &mut self,
        id: TransactionalId,
        was: Option<Producer>,
        timeout: Duration,
    ) -> Result<(Producer, Option<Transaction>)> {
        let last = self.holders.get(&id).map(|holder| holder.producer);
        if was.is_some() && last.is_some() && was != last {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        // One epoch is left for a time-out.
        let producer = match last.filter(|it| it.epoch < i16::MAX - 1) {
            Some(last) => Producer { epoch: last.epoch + 1, ..last },
            None => self.new_producer(),
        };
        let fenced = self.holders.insert(id, Holder { producer, timeout, open: None });
        Ok((producer, fenced.and_then(|holder| holder.open)))
    }

    fn holder(&mut self, id: &TransactionalId, producer: Producer) -> Result<&mut Holder> {
        let holder = self.holders.get_mut(id).filter(|it| it.producer.id == producer.id);
        let holder = holder.ok_or(ResponseError::InvalidProducerIdMapping)?;
        (holder.producer == producer).then_some(holder).ok_or(ResponseError::InvalidProducerEpoch)
    }

    /// The producer's open transaction, or a new one.
    pub(crate) fn begin(
        &mut self,
        id: &TransactionalId,
        producer: Producer,
    ) -> Result<&mut Transaction> {
        let Holder { open, timeout, .. } = self.holder(id, producer)?;
        let (partitions, offsets) = Default::default();
        let deadline = Instant::now() + *timeout;
        Ok(open.get_or_insert(Transaction { producer, partitions, offsets, deadline }))
    }

    pub(crate) fn open(
        &mut self,
        id: &TransactionalId,
        producer: Producer,
    ) -> Result<&mut Transaction> {
        self.holder(id, producer)?.open.as_mut().ok_or(ResponseError::InvalidTxnState)
    }

    /// `None` if it has ended already, as when the request is a retry.
    pub(crate) fn end(
        &mut self,
        id: &TransactionalId,
        producer: Producer,
    ) -> Result<Option<Transaction>> {
        Ok(self.holder(id, producer)?.open.take())
    }

    /// Whether an open transaction may yet change this offset of the group.
    pub(crate) fn hold_offset(&self, group: &GroupId, partition: &TopicPartition) -> bool {
        let open = self.holders.values().filter_map(|holder| holder.open.as_ref());
        open.filter_map(|it| it.offsets.get(group)).any(|it| it.contains_key(partition))
    }

    /// Fences the producers whose transactions have timed out, and returns those to be aborted.
    pub(crate) fn expire(&mut self, now: Instant) -> Vec<Transaction> {
        let expired = self.holders.values_mut().filter_map(|holder| {
            holder.open.take_if(|it| it.deadline <= now).inspect(|_| {
                holder.producer.epoch = holder.producer.epoch.saturating_add(1);
            })
        });
        expired.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(60);

    #[test]
    fn a_successor_or_a_time_out_aborts_the_transaction_and_fences_its_producer() {
        let (mut all, id) = (Transactions::default(), TransactionalId("id".into()));
        let (first, _) = all.init(id.clone(), None, TIMEOUT).unwrap();
        all.begin(&id, first).unwrap();
        let (second, aborted) = all.init(id.clone(), None, TIMEOUT).unwrap();
        assert_eq!(aborted.unwrap().producer, first);
        let fenced = Some(ResponseError::InvalidProducerEpoch);
        assert_eq!(all.end(&id, first).err(), fenced);
        assert_eq!(all.init(id.clone(), Some(first), TIMEOUT).err(), fenced);

        all.begin(&id, second).unwrap();
        assert_eq!(all.expire(Instant::now()).len(), 0);
        assert_eq!(all.expire(Instant::now() + TIMEOUT).len(), 1);
        assert_eq!(all.end(&id, second).err(), fenced);
    }
}
