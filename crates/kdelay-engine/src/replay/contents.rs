//! Goes through all that a shard holds, for an export.
//!
//! Invariant: messages come in the order of their queues, and superseded ones last, since importing
//! a name's message would end those.

use std::collections::VecDeque;

use kdelay_slotlog::{
    CacheError, ColdAnswer, ColdEntry, ColdRead, DecodeError, DueKey, Filter, Flags, Pauses,
    Payload, Role, Scan,
};

use crate::config::Config;
use crate::filter::Candidate;
use crate::message::{is_kept_aside, source_in};
use crate::store::Store;

const SCAN_ROWS: usize = 1 << 15;
const PAGE_BYTES: usize = 8 << 20;

pub struct Contents {
    partition: i32,
    store: Store,
    /// What is left of each kind, in order.
    in_memory: VecDeque<ColdEntry>,
    cold: VecDeque<ColdEntry>,
    superseded: VecDeque<ColdEntry>,
    /// Where the cold index has yet to be scanned from.
    next_cold: Option<DueKey>,
}

/// A message or a remembered id.
pub struct Stored<'a> {
    pub target: &'a str,
    pub role: Role,
    pub payload: &'a Payload<'a>,
    /// Without an occurrence's number, unless it is no series any more.
    pub source: String,
}

impl Contents {
    pub(super) fn new(partition: i32, store: Store) -> Self {
        let mut in_memory = Vec::from_iter(store.all_pending().map(|place| store.located(place)));
        in_memory.sort_unstable_by_key(ColdEntry::key);
        let (next_cold, (cold, superseded)) = (store.first_cold(None), Default::default());
        Self { partition, store, in_memory: in_memory.into(), cold, superseded, next_cold }
    }

    /// How many entries it has in all.
    pub fn entries(&self) -> u64 {
        self.store.pending()
    }

    pub fn pauses(&self) -> &Pauses {
        &self.store.pauses
    }

    /// The next entries; none at the end. `read_cold` asks the shard's slot files.
    pub fn next_page(
        &mut self,
        mut read_cold: impl FnMut(ColdRead) -> Result<ColdAnswer, CacheError>,
    ) -> Result<Vec<ColdEntry>, CacheError> {
        let (mut page, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES {
            while let Some(from) = self.next_cold.take_if(|_| self.cold.is_empty()) {
                let scan = Scan { target: None, keys: from..DueKey::MAX, limit: SCAN_ROWS };
                let ColdAnswer::Scans(found) = read_cold(ColdRead::Scans(vec![scan]))? else {
                    break;
                };
                for part in found {
                    self.cold.extend(part.entries);
                    self.next_cold = Some(part.next).filter(|&next| next < DueKey::MAX);
                }
            }
            let key = |queue: &&mut VecDeque<ColdEntry>| {
                queue.front().map_or(DueKey::MAX, ColdEntry::key)
            };
            let first = [&mut self.in_memory, &mut self.cold].into_iter().min_by_key(key);
            let entry = match first.and_then(VecDeque::pop_front) {
                Some(it) if it.entry.message.flags.has(Flags::SUPERSEDED) => {
                    self.superseded.push_back(it);
                    continue;
                }
                next => next.or_else(|| self.superseded.pop_front()),
            };
            let Some(entry) = entry else { break };
            bytes += entry.entry.payload_bytes as usize + size_of::<ColdEntry>();
            page.push(entry);
        }
        Ok(page)
    }

    /// What an entry stands for. `None` if it has been cancelled, is a request that has lost, or
    /// does not meet the filter.
    pub fn describe<'a>(
        &'a self,
        (config, filter): (&Config, &Filter),
        ColdEntry { entry, .. }: &ColdEntry,
        payload: &'a Payload<'a>,
    ) -> Result<Option<Stored<'a>>, DecodeError> {
        let (message, meta) = (&entry.message, &payload.meta);
        let mut target = &**self.store.targets.name(message.target);
        let cancel =
            self.store.cancels.of_message(config, (self.partition, message, target), payload);
        if cancel.is_some() || is_kept_aside(message) {
            return Ok(None);
        }
        let role = if message.flags.has(Flags::INTERNAL) {
            let condition = meta.condition().ok_or(DecodeError::Damaged("it has no target"))?;
            target = &condition.target;
            Role::Remembered(condition.own.series.map(|it| it.timing))
        } else if message.flags.has(Flags::SUPERSEDED) {
            Role::Superseded(meta.moved.map_or(meta.due, |by| by.appended))
        } else if message.name.is_none() && meta.id.is_some() {
            Role::Resent
        } else {
            Role::Pending
        };
        let mut source = source_in(&config.intake, self.partition, meta);
        source.occurrence.take_if(|_| meta.recurrence.is_some());
        let candidate =
            Candidate { partition: self.partition, key: DueKey::of(message), target, payload };
        Ok(candidate.meets(filter).then(|| Stored {
            target,
            role,
            payload,
            source: source.to_string(),
        }))
    }
}
