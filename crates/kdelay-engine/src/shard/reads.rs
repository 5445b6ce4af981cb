//! Makes the reads that a shard's parts ask for, and gives each answer to the part that asked.

use bytes::Bytes;
use kdelay_slotlog::{ColdAnswer, ColdRead};

use super::Shard;
use crate::clock::Steady;
use crate::command::{Command, DiskOp};
use crate::context::Context;
use crate::dispatch::StagedRead;
use crate::maintenance::PortionRead;
use crate::store::Place;

/// Says which part a read of payloads is for, and carries what that part needs to use the answer.
pub(super) enum ReadToken {
    Deliveries(StagedRead),
    Requests(Vec<Place>),
    Announcements(Vec<Place>),
    Maintenance(Vec<Place>),
    Sweep(Vec<Place>),
}

/// Says which part a read of the cold index is for.
#[derive(Clone, Copy)]
pub(super) enum ColdReader {
    Deliveries,
    Requests,
    Announcements,
    Maintenance,
    Sweep,
    Queries,
}

pub(super) type PortionReader = (ColdReader, fn(Vec<Place>) -> ReadToken);
pub(super) const FOR_MAINTENANCE: PortionReader = (ColdReader::Maintenance, ReadToken::Maintenance);
const FOR_SWEEP: PortionReader = (ColdReader::Sweep, ReadToken::Sweep);

impl Shard {
    /// When it wants a turn at reading through its backlog.
    pub(crate) fn read_backlog_at(&self) -> Steady {
        let sweep_at = self.sweep.poll_timeout(&self.store).only_if(self.halt.is_none());
        sweep_at.min(Steady::AT_ONCE.only_if(self.queries.has_long_listings()))
    }

    pub(crate) fn read_backlog(&mut self, cx: &mut Context) {
        let portion = self.halt.is_none().then(|| self.sweep.step(&self.store, cx)).flatten();
        self.read_portion(portion, FOR_SWEEP, &mut cx.commands);
        let read = self.queries.scan_long_listing(&self.store, cx);
        self.read_cold(ColdReader::Queries, read, &mut cx.commands);
    }

    pub(crate) fn is_reading_backlog(&self) -> bool {
        self.sweep.is_reading() || self.queries.is_reading_long_listing()
    }

    pub(super) fn read_portion(
        &mut self,
        portion: Option<PortionRead>,
        by: PortionReader,
        commands: &mut Vec<Command>,
    ) {
        match portion {
            Some(PortionRead::Entries(read)) => self.read_cold(by.0, Some(read), commands),
            Some(PortionRead::Payloads(at)) => self.read(Some(by.1(at)), commands),
            None => {}
        }
    }

    pub(super) fn read_cold(
        &mut self,
        by: ColdReader,
        read: Option<ColdRead>,
        commands: &mut Vec<Command>,
    ) {
        let Some(read) = read else { return };
        self.store.begin_cold_read();
        self.cold_reads.push_back(by);
        commands.push(Command::Disk(self.id, DiskOp::ReadCold(read)));
    }

    pub(crate) fn cold_read(&mut self, answer: ColdAnswer, cx: &mut Context) {
        let store = &mut self.store;
        match (self.cold_reads.pop_front().expect("a read is outstanding"), answer) {
            (ColdReader::Queries, answer) => {
                let read = self.queries.answered(answer, store, cx);
                self.read_cold(ColdReader::Queries, read, &mut cx.commands);
            }
            (reader, ColdAnswer::Names(found)) => {
                found.into_iter().for_each(|cold| _ = store.load(cold));
                match reader {
                    ColdReader::Requests => self.ingest.lookups.end(),
                    _ => self.announcements.lookups.end(),
                }
            }
            (_, ColdAnswer::Scans(found)) => self.dispatcher.scanned(found, store),
            (ColdReader::Sweep, ColdAnswer::Slot(entries, next)) => {
                let portion = self.sweep.found((entries, next), store, cx.now);
                self.read_portion(portion, FOR_SWEEP, &mut cx.commands);
            }
            (_, ColdAnswer::Slot(entries, next)) => {
                let portion = self.maintenance.found((entries, next), store);
                self.read_portion(portion, FOR_MAINTENANCE, &mut cx.commands);
            }
            _ => unreachable!("only queries read pages and counts"),
        }
        self.store.end_cold_read();
    }

    pub(super) fn read(&mut self, token: Option<ReadToken>, commands: &mut Vec<Command>) {
        let Some(token) = token else { return };
        let extent = |place| self.store.extent(place);
        let extents = match &token {
            ReadToken::Deliveries(read) => read.places().map(extent).collect(),
            ReadToken::Requests(places)
            | ReadToken::Announcements(places)
            | ReadToken::Sweep(places)
            | ReadToken::Maintenance(places) => places.iter().copied().map(extent).collect(),
        };
        commands.push(Command::Disk(self.id, DiskOp::Read(extents)));
        self.reads.push_back(token);
    }

    pub(crate) fn payloads_read(&mut self, payloads: Vec<Bytes>, cx: &Context) {
        let mut unreadable = None;
        match self.reads.pop_front().expect("a read is outstanding") {
            ReadToken::Deliveries(read) => self.dispatcher.loaded(read, payloads),
            ReadToken::Requests(at) => unreadable = self.ingest.prefetch.loaded(at, payloads).err(),
            ReadToken::Announcements(at) => {
                unreadable = self.announcements.prefetch.loaded(at, payloads).err();
            }
            ReadToken::Maintenance(at) => self.maintenance.loaded(at, payloads),
            ReadToken::Sweep(at) => {
                self.sweep.loaded((at, payloads), (self.id.partition, &self.store), cx)
            }
        }
        self.halt_if_unreadable(unreadable);
    }
}
