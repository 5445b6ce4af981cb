//! What another release of kdelay may have left in its topics.
//!
//! The model cannot follow that, and stops checking.

use kdelay_slotlog::Frame;

use crate::sim::Sim;

impl Sim {
    /// Stops every worker, and changes the payloads in `T.state`. Each frame must be one record.
    pub fn edit_stored_payloads(&mut self, edit: impl Fn(&mut Vec<u8>)) {
        self.world.model = None;
        self.kill_all();
        (0..self.nodes.len()).for_each(|index| self.delete_directory(index));
        let logs = self.world.kafka.partitions.iter_mut().map(|partition| &mut partition.state);
        for (_, value) in logs.flat_map(|log| log.values_mut()) {
            let mut frame = Frame::decode(&value.clone().into()).expect("it is a whole frame");
            for inserted in &mut frame.inserted {
                let mut payload = inserted.payload.to_vec();
                edit(&mut payload);
                inserted.payload = payload.into();
            }
            *value = frame.encode();
        }
    }

    /// Appends any record to `T.ids`.
    pub fn send_raw_notice(&mut self, value: Vec<u8>) {
        self.world.model = None;
        self.world.kafka.ids.append(None, value);
    }
}
