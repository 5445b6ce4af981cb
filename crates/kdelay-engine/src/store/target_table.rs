//! Numbers the targets of pending messages, so that a message holds four bytes for its topic.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::message::INTERNAL_TARGET;

#[derive(Default)]
pub(crate) struct TargetTable {
    numbers: BTreeMap<Arc<str>, u32>,
    /// By number: the name, and how many pending messages go there.
    entries: Vec<Option<(Arc<str>, u64)>>,
    free: Vec<u32>,
    /// Numbers that may have fallen out of use. They stay valid until [`Self::sweep`].
    idle: Vec<u32>,
}

impl TargetTable {
    pub(crate) fn from_checkpoint(targets: &[(u32, String)]) -> Self {
        let mut table = Self::default();
        for (number, name) in targets {
            let (index, name) = (*number as usize, Arc::<str>::from(name.as_str()));
            table.entries.resize(table.entries.len().max(index + 1), None);
            table.entries[index] = Some((Arc::clone(&name), 0));
            table.numbers.insert(name, *number);
        }
        let numbered = (0..).zip(&table.entries);
        table.free = numbered.filter(|(_, entry)| entry.is_none()).map(|(n, _)| n).collect();
        table
    }

    pub(crate) fn to_checkpoint(&self) -> Vec<(u32, String)> {
        self.numbers.iter().map(|(name, &number)| (number, name.to_string())).collect()
    }

    pub(crate) fn number(&self, name: &str) -> Option<u32> {
        self.numbers.get(name).copied()
    }

    pub(crate) fn intern(&mut self, name: &str) -> u32 {
        self.number(name).unwrap_or_else(|| {
            let number = self.free.pop().unwrap_or_else(|| {
                self.entries.push(None);
                self.entries.len() as u32 - 1
            });
            let name = Arc::<str>::from(name);
            self.entries[number as usize] = Some((Arc::clone(&name), 0));
            self.numbers.insert(name, number);
            self.idle.push(number);
            number
        })
    }

    pub(crate) fn name(&self, number: u32) -> &Arc<str> {
        &self.entries[number as usize].as_ref().expect("a pending message's target is known").0
    }

    /// By number.
    pub(crate) fn names(&self) -> Vec<Option<Arc<str>>> {
        self.entries.iter().map(|it| it.as_ref().map(|(name, _)| Arc::clone(name))).collect()
    }

    pub(crate) fn pending_mut(&mut self, number: u32) -> Option<&mut u64> {
        self.entries.get_mut(number as usize)?.as_mut().map(|(_, pending)| pending)
    }

    pub(crate) fn release(&mut self, number: u32) {
        let pending = self.pending_mut(number).expect("a pending message's target is known");
        *pending -= 1;
        if *pending == 0 {
            self.idle.push(number);
        }
    }

    pub(crate) fn sweep(&mut self) {
        for number in self.idle.drain(..) {
            if let Some((name, _)) = self.entries[number as usize].take_if(|entry| entry.1 == 0) {
                self.numbers.remove(&name);
                self.free.push(number);
            }
        }
    }

    pub(crate) fn pending(&self, name: &str) -> u64 {
        let entry = self.number(name).and_then(|number| self.entries[number as usize].as_ref());
        entry.map_or(0, |(_, pending)| *pending)
    }

    /// The number and the count of [`INTERNAL_TARGET`], which sorts first.
    pub(crate) fn internal(&self) -> Option<(u32, u64)> {
        let (_, &number) =
            self.numbers.first_key_value().filter(|it| &**it.0 == INTERNAL_TARGET)?;
        Some((number, self.entries[number as usize].as_ref()?.1))
    }

    /// The real ones.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Arc<str>, u64)> {
        let real = self.entries.iter().flatten().filter(|it| &*it.0 != INTERNAL_TARGET);
        real.map(|(name, pending)| (name, *pending))
    }
}
