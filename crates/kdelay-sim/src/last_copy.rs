//! Empties the state topic behind stopped nodes, and then watches over the caches.
//!
//! Invariant: until a partition's log is whole again, some disk holds its pending messages.

use kdelay_slotlog::Frame;

use crate::coverage::Seen;
use crate::machine::Machine;
use crate::runtime::drive::Place;
use crate::sim::Sim;

const REPAIR_MS: u64 = 120_000;

fn newest_frame(machine: &Machine, partition: i32) -> Option<u64> {
    let places = [Place::Cache(partition), Place::SetAside(partition)];
    places.into_iter().filter_map(|place| machine.data_dir.checkpointed(place)).max()
}

impl Sim {
    /// Deletes all the records of each partition of `T.state` for which a sound disk has a cache
    /// that lacks no frame. Without one, messages would be lost whatever kdelay did.
    pub fn empty_state_topic(&mut self) {
        let cluster = &mut *self.cluster.lock();
        for partition in 0..cluster.topics.state.len() as i32 {
            let Some(metadata) = cluster.topics.metadata(partition) else { continue };
            let is_current = |machine: &Machine| {
                machine.data_dir.checkpointed(Place::Cache(partition)) == Some(metadata.sequence)
                    && !machine.data_dir.drive.lock().damaged
            };
            if self.machines.iter().any(is_current)
                && !cluster.coordinator.holds_offset_of(&[partition])
            {
                trace!("all records of partition {partition} of the state topic are deleted");
                let log = &mut cluster.topics.state[partition as usize];
                log.delete_before(log.end());
                self.history.coverage.note(Seen::LogEmptied);
                self.last_copies.push((partition, metadata.sequence));
            }
        }
    }

    /// The frame says whether its log is whole. The group's offset may not, after a tear.
    pub(crate) fn observe_frame(&mut self, partition: i32, frame: &Frame) {
        let mut cluster = self.cluster.lock();
        let is_whole = frame.header.trim_offset.0 >= cluster.topics.state[partition as usize].start;
        for _ in self.last_copies.extract_if(.., |it| is_whole && it.0 == partition) {
            cluster.trouble(Seen::LogMended, 0);
        }
    }

    pub(crate) fn check_last_copies(&self) {
        for &(partition, sequence) in &self.last_copies {
            let newest = self.machines.iter().filter_map(|it| newest_frame(it, partition)).max();
            check!("last-copy", newest >= Some(sequence), "no cache of {partition} is left");
        }
    }

    /// As an operator would: runs only the node that has the newest sound cache, until the log is whole.
    pub(crate) fn repair_logs(&mut self) {
        while let Some(&(partition, _)) = self.last_copies.first() {
            self.stop_all();
            let merit =
                |it: &Machine| (newest_frame(it, partition), !it.data_dir.drive.lock().damaged);
            let holder = (0..self.machines.len()).max_by_key(|&it| merit(&self.machines[it]));
            self.start(holder.expect("there is a machine"));
            let deadline = self.elapsed() + REPAIR_MS;
            while self.last_copies.iter().any(|it| it.0 == partition) {
                let halts = &self.history.halts;
                check!(
                    "repair",
                    self.elapsed() < deadline,
                    "{partition} is not repaired: {:?}",
                    halts.last()
                );
                self.run_for(250);
            }
        }
    }
}
