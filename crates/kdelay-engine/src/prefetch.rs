//! Holds the payloads that waiting requests, or waiting announcements, need to take effect.
//!
//! Invariant: every payload that it hands over can be decoded.

use bytes::Bytes;
use hashbrown::HashMap;
use kdelay_slotlog::{DecodeError, Payload};

use crate::store::Place;

#[derive(Default)]
pub(crate) struct Prefetch {
    payloads: HashMap<Place, Bytes>,
    reading: bool,
}

impl Prefetch {
    pub(crate) fn is_reading(&self) -> bool {
        self.reading
    }

    /// What has been read; `None` while a read is outstanding.
    pub(crate) fn take(&mut self) -> Option<HashMap<Place, Bytes>> {
        (!self.reading).then(|| std::mem::take(&mut self.payloads))
    }

    pub(crate) fn begin_read(&mut self, places: Vec<Place>) -> Option<Vec<Place>> {
        self.reading = !places.is_empty();
        self.reading.then_some(places)
    }

    pub(crate) fn loaded(&mut self, at: Vec<Place>, all: Vec<Bytes>) -> Result<(), DecodeError> {
        self.reading = false;
        all.iter().try_for_each(|bytes| Payload::decode(bytes).map(drop))?;
        self.payloads = at.into_iter().zip(all).collect();
        Ok(())
    }
}
