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
    /// How much of that was not read, but kept from frames.
    kept_bytes: usize,
    reading: bool,
}

impl Prefetch {
    pub(crate) fn is_reading(&self) -> bool {
        self.reading
    }

    /// Whether some request has stopped for want of a payload, and is yet to go on.
    pub(crate) fn is_awaited(&self) -> bool {
        self.reading || !self.payloads.is_empty()
    }

    /// A frame has stored this named message since the read began. A few busy ids are stored anew
    /// by every frame, so the reads alone would always be one frame late for them.
    pub(crate) fn keep(&mut self, place: Place, payload: &Bytes, most_bytes: usize) {
        if self.is_awaited() && self.kept_bytes < most_bytes {
            self.kept_bytes += payload.len();
            self.payloads.insert(place, payload.clone());
        }
    }

    /// What has been read; `None` while a read is outstanding.
    pub(crate) fn take(&mut self) -> Option<HashMap<Place, Bytes>> {
        (!self.reading).then(|| std::mem::take(self).payloads)
    }

    pub(crate) fn begin_read(&mut self, places: Vec<Place>) -> Option<Vec<Place>> {
        self.reading = !places.is_empty();
        self.reading.then_some(places)
    }

    pub(crate) fn loaded(&mut self, at: Vec<Place>, all: Vec<Bytes>) -> Result<(), DecodeError> {
        self.reading = false;
        all.iter().try_for_each(|bytes| Payload::decode(bytes).map(drop))?;
        self.payloads.extend(at.into_iter().zip(all));
        Ok(())
    }
}
