//! What an instance knows of an intake's dead letters beyond the records themselves: which are open,
//! how many, and whose ids have been cancelled since. All of it is read from Kafka.

mod cancellations;
mod close;
mod ledger;
mod letter;

use std::time::Instant;

use anyhow::Result;
use kdelay_node::OffsetSpec;
use kdelay_protocol::Rules;
use parking_lot::{Mutex, MutexGuard};

use self::cancellations::Cancellations;
pub(crate) use self::close::{Closing, Outcome};
pub(crate) use self::ledger::{Count, Ledger};
pub(crate) use self::letter::Letter;
use crate::done::{self, Done};
use crate::scan::{Kafka, SEARCH_TIME};

#[derive(Default)]
pub(crate) struct DeadLetters {
    ledger: Mutex<Ledger>,
    cancellations: Mutex<Option<Cancellations>>,
    /// Calls on one instance take turns, where they would otherwise fence one another.
    closing: Mutex<()>,
}

impl DeadLetters {
    /// The ledger of the dead-letter topic with this id, with the done topic read up to `end`.
    pub(crate) fn ledger(
        &self,
        kafka: Kafka<'_>,
        topic_id: u128,
        end: OffsetSpec,
    ) -> Result<MutexGuard<'_, Ledger>> {
        let mut scan = done::scan(kafka, end)?;
        let mut ledger = self.ledger.lock();
        ledger.keep_if_of(topic_id, scan.as_ref().map(|scan| scan.topic_id));
        if let Some(scan) = &mut scan {
            let mut positions = std::mem::take(&mut ledger.done_positions);
            let read = done::read(scan, &mut positions, |done| match done {
                Done::DeadLetters(closed) => ledger.close(closed),
                Done::Import(_) => {}
            });
            // It would otherwise go back to earlier states as it reads the topic again.
            read.inspect_err(|_| *ledger = Ledger::default())?;
            ledger.done_positions = positions;
        }
        Ok(ledger)
    }

    /// The counts by target and reason, and whether they cover the whole topic yet.
    pub(crate) fn count(&self, kafka: Kafka<'_>, rules: &Rules) -> Result<(Vec<Count>, bool)> {
        let mut scan = kafka.scan(&kafka.topics.dead, OffsetSpec::LastStable)?;
        let mut ledger = self.ledger(kafka, scan.topic_id, OffsetSpec::LastStable)?;
        let mut positions = ledger.count_from(scan.unread.iter().map(|it| it.start).collect());
        let is_whole =
            scan.follow(&mut positions, Instant::now() + SEARCH_TIME, |partition, fetched| {
                ledger.count(Letter::new(rules, partition, &fetched).closed());
            });
        ledger.counted_until(positions);
        Ok((ledger.counts(), is_whole?))
    }

    /// Gives back the memory that only a resend needs.
    pub(crate) fn tidy(&self) {
        self.cancellations.try_lock().iter_mut().for_each(|it| _ = it.take_if(|it| it.is_stale()));
    }
}
