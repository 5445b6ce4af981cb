//! Checks the order of deliveries from one intake partition to one target partition.

use std::collections::BTreeMap;

/// Due times by intake offset, of the deliveries that no other exceeds in both. So the due times
/// fall as the offsets rise, and the first entry past an offset has the latest due time past it.
#[derive(Default)]
pub(crate) struct Sequence(BTreeMap<i64, i64>);

pub(crate) enum Order {
    Kept,
    Overtaken,
    Broken,
}

impl Sequence {
    pub(crate) fn admit(&mut self, offset: i64, due: i64) -> Order {
        // A request that is both later and due no sooner can never rightly come first.
        if self.0.range(offset + 1..).next().is_some_and(|(_, &other)| other >= due) {
            return Order::Broken;
        }
        let overtaken = self.0.first_key_value().is_some_and(|(_, &latest)| latest > due);
        while let Some((&earlier, &other)) = self.0.range(..offset).next_back()
            && other <= due
        {
            self.0.remove(&earlier);
        }
        self.0.insert(offset, due);
        if overtaken { Order::Overtaken } else { Order::Kept }
    }
}
