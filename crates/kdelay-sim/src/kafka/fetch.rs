//! Brings records to readers, a moment after they can be read.
//!
//! Invariant: a reader is woken for all that it can read, unless it never connects again.

use kdelay_node::Isolation;

use super::Cluster;
use super::fetcher::Cursor;
use super::topics::Own;
use crate::coverage::Seen;
use crate::runtime::clock::MS;

impl Cluster {
    pub(crate) fn start_fetching(&mut self, reader: u64, place: (Own, i32), from: u64, wait: u64) {
        let number = self.new_number();
        let fetcher = self.fetchers.get_mut(&reader).expect("the reader lives");
        fetcher.cursors.retain(|cursor| cursor.place != place);
        // An empty fetch for its other partitions may have to come back first.
        let wait = if fetcher.cursors.is_empty() { 0 } else { self.rng.u64(..=wait) };
        let (position, fetched, out_of_range, fetching) = (from, from, false, true);
        fetcher.cursors.push(Cursor { place, number, position, fetched, out_of_range, fetching });
        self.plan_fetch(reader, number, wait);
    }

    /// Call it when a partition has changed.
    pub(crate) fn wake_readers(&mut self, place: (Own, i32)) {
        let mut idle = Vec::new();
        for (&reader, fetcher) in &mut self.fetchers {
            for cursor in fetcher.cursors.iter_mut().filter(|it| it.place == place && !it.fetching)
            {
                cursor.fetching = true;
                idle.push((reader, cursor.number));
            }
        }
        idle.into_iter().for_each(|(reader, number)| self.plan_fetch(reader, number, 0));
    }

    fn plan_fetch(&mut self, reader: u64, number: u64, wait: u64) {
        let hold_up = self.hold_up();
        if hold_up > 0 {
            self.delay_notices(hold_up / MS);
        }
        let (machine, at) = (self.fetchers[&reader].machine, self.now() + self.hop());
        self.when_reachable(machine, at + wait + hold_up, move |it| it.fetch(reader, number));
    }

    fn fetch(&mut self, reader: u64, number: u64) {
        let now = self.now();
        let Some(fetcher) = self.fetchers.get_mut(&reader).filter(|it| !it.stuck) else { return };
        let Some(cursor) = fetcher.cursors.iter_mut().find(|it| it.number == number) else {
            return;
        };
        let ((topic, partition), link) = (cursor.place, self.network.links[fetcher.machine]);
        let held_until = match topic {
            Own::Intake => link.intake_held_until,
            Own::Ids => link.ids_held_until,
            Own::State => 0,
        };
        if held_until > now {
            return self.plan_fetch(reader, number, held_until - now);
        }
        let Ok(log) = self.topics.log(topic, partition) else { return };
        cursor.out_of_range = !(log.start..=log.end()).contains(&cursor.fetched);
        let end = if fetcher.isolation == Isolation::Committed { log.stable() } else { log.end() };
        // A state log comes in small parts, so that anything can happen in the middle of a restore.
        let most = self.rng.u64(1..if topic == Own::State { 200 } else { 2_000 });
        let before = cursor.fetched;
        if !cursor.out_of_range {
            cursor.fetched = end.clamp(before, before + most);
        }
        cursor.fetching = cursor.fetched < end && !cursor.out_of_range;
        if cursor.fetched > before || cursor.out_of_range {
            (fetcher.wake)();
        }
        if cursor.out_of_range {
            self.trouble(Seen::FetchOutOfRange, 500);
        } else if cursor.fetching {
            self.plan_fetch(reader, number, 0);
        }
    }
}
