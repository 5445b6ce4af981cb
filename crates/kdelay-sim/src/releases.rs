//! What another release of kdelay may have left in its topics.
//!
//! The model cannot follow that, and stops checking.

use std::sync::Arc;

use kdelay_slotlog::Frame;

use crate::kafka::topics::Own;
use crate::request::RawRecord;
use crate::sim::Sim;

impl Sim {
    /// Stops every node, and changes the payloads in `T.state`. Each frame must be one record.
    pub fn edit_stored_payloads(&mut self, edit: impl Fn(&mut Vec<u8>)) {
        self.model = None;
        self.kill_all();
        (0..self.machines.len()).for_each(|index| self.delete_directory(index));
        let logs = &mut self.cluster.lock().topics.state;
        let records = logs.iter_mut().flat_map(|log| log.values_mut());
        for value in records.filter_map(|it| Arc::make_mut(&mut it.record).value.as_mut()) {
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
        self.model = None;
        self.append((Own::Ids, 0), None, RawRecord { value: Some(value), ..RawRecord::default() });
    }
}
