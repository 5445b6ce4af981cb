//! A shard's side of the queries: runs their scans, reads their payloads and sends their replies.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use kdelay_protocol::{Dialect, EventKind, UnixMillis};
use kdelay_slotlog::{NameHash, Payload};

use super::inbox::name_hash;
use super::{Context, Purpose, Shard};
use crate::clock::Steady;
use crate::command::Command;
use crate::query::{Counting, Cursor, ListQuery, Listing, Pending, Query, Reply, Round};
use crate::store::CHUNK_LEN;

/// Nobody waits longer for an outcome.
const WATCH_MS: u64 = 60_000;

enum Scan {
    List(Box<Listing>),
    Count(Counting),
}

/// Bounded by the driver, which limits the queries in hand.
#[derive(Default)]
pub(super) struct Inquiries {
    scans: VecDeque<(u64, Scan)>,
    watches: Vec<(NameHash, u64, Steady)>,
}

/// A round of a listing whose payloads are being read.
pub(super) struct Page {
    token: u64,
    listing: Box<Listing>,
    messages: Vec<(Cursor, Arc<str>)>,
    more: bool,
}

impl Shard {
    pub(crate) fn ask(&mut self, token: u64, query: Query, cx: &mut Context<'_>) {
        let scan = match query {
            Query::List(query) => Scan::List(Box::new(Listing::new(query))),
            Query::Count(query) => Scan::Count(Counting::new(query)),
            Query::Find { target, id, preview_bytes } => {
                return self.find(token, target, &id, preview_bytes, cx);
            }
            Query::Watch { target, id } => {
                let hash = name_hash(cx.config, Some(&target), &id);
                // A leftover that fires says nothing about the series that took its name.
                let held = self.store.named(hash).map(|_| hash);
                let held = held.or_else(|| self.leftovers.of(hash).next());
                let watches = &mut self.inquiries.watches;
                watches.retain(|&(_, _, until)| until > cx.now.steady);
                watches.extend(held.map(|hash| (hash, token, cx.now.steady + WATCH_MS)));
                return self.reply(token, Reply::Watching(held.is_some()), cx);
            }
        };
        self.inquiries.scans.push_back((token, scan));
    }

    fn find(
        &mut self,
        token: u64,
        target: Option<String>,
        id: &[u8],
        preview_bytes: usize,
        cx: &mut Context<'_>,
    ) {
        let store = &self.store;
        let scopes: Vec<Option<&str>> = match &target {
            None if cx.config.rules.dialect == Dialect::Kdelay => {
                store.targets.iter().map(|(name, _)| Some(&**name)).collect()
            }
            target => vec![target.as_deref()],
        };
        let hashes = scopes.into_iter().map(|it| name_hash(cx.config, it, id));
        let hashes = hashes.flat_map(|name| self.leftovers.of(name).chain([name]));
        let places = hashes.filter_map(|hash| store.named(hash));
        let messages = places.map(|place| (Cursor::at(store, self.id.partition, place), place));
        let round = Round { messages: messages.collect(), more: false };
        let (from, until) = (UnixMillis(0), UnixMillis(0));
        let query = ListQuery { target, from, until, after: None, limit: 0, preview_bytes };
        self.read_page(token, Box::new(Listing::new(query)), round, cx);
    }

    pub(crate) fn is_scanning(&self) -> bool {
        !self.inquiries.scans.is_empty()
    }

    /// Takes the first scan one step further. Scans take turns.
    pub(crate) fn scan(&mut self, cx: &mut Context<'_>) {
        let Some((token, mut scan)) = self.inquiries.scans.pop_front() else { return };
        let budget = (16 * self.store.tuning.step_budget).max(CHUNK_LEN as usize);
        let round = match &mut scan {
            Scan::List(listing) => listing.advance(&self.store, self.id.partition, budget),
            Scan::Count(counting) => match counting.advance(&self.store, budget) {
                Some(counts) => return self.reply(token, Reply::Counts(counts), cx),
                None => None,
            },
        };
        match (scan, round) {
            (Scan::List(listing), Some(round)) => self.read_page(token, listing, round, cx),
            (unfinished, _) => self.inquiries.scans.push_back((token, unfinished)),
        }
    }

    fn read_page(&mut self, token: u64, listing: Box<Listing>, round: Round, cx: &mut Context<'_>) {
        let store = &self.store;
        let target_of = |place| Arc::clone(store.targets.name(store.entry(place).message.target));
        let (places, messages): (Vec<_>, Vec<_>) = round
            .messages
            .iter()
            .map(|&(cursor, place)| (place, (cursor, target_of(place))))
            .unzip();
        let page = Page { token, listing, messages, more: round.more };
        if places.is_empty() {
            self.page_read(page, Vec::new(), cx);
        } else {
            self.read(places, Purpose::Page(page), cx);
        }
    }

    pub(super) fn page_read(&mut self, page: Page, payloads: Vec<Bytes>, cx: &mut Context<'_>) {
        let Page { token, mut listing, messages, more } = page;
        let mut unreadable = None;
        for ((cursor, target), payload) in messages.iter().zip(&payloads) {
            let query = &listing.query;
            if query.target.as_deref().is_some_and(|wanted| wanted != &**target) {
                continue;
            }
            match Payload::decode(payload) {
                Ok(payload) => {
                    let (message, preview_bytes) = ((*cursor, &**target), query.preview_bytes);
                    listing.found.push(Pending::new(cx.config, message, &payload, preview_bytes));
                }
                Err(cause) => unreadable = Some(cause),
            }
        }
        cx.commands.extend(unreadable.map(|cause| {
            Command::Warn(format!("an answer leaves out a message that cannot be read: {cause}"))
        }));
        if more {
            self.inquiries.scans.push_back((token, Scan::List(listing)));
        } else {
            self.reply(token, Reply::Messages(listing.found), cx);
        }
    }

    pub(super) fn tell_watchers(
        &mut self,
        outcomes: &[(NameHash, EventKind)],
        cx: &mut Context<'_>,
    ) {
        let partition = self.id.partition;
        self.inquiries.watches.retain(|&(watched, token, _)| {
            let outcome = outcomes.iter().find(|(hash, _)| *hash == watched);
            let reply = outcome.map(|&(_, outcome)| Reply::Outcome(outcome));
            cx.commands.extend(reply.map(|reply| Command::Reply { token, partition, reply }));
            outcome.is_none()
        });
    }

    fn reply(&self, token: u64, reply: Reply, cx: &mut Context<'_>) {
        cx.commands.push(Command::Reply { token, partition: self.id.partition, reply });
    }
}
