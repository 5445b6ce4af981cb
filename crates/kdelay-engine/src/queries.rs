//! A shard's side of the queries: runs their scans, and sends their replies.
//!
//! Invariant: it only reads the store. The worker bounds it, by limiting the queries in hand.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use kdelay_protocol::{Dialect, EventKind, UnixMillis};
use kdelay_slotlog::{NameHash, Payload};

use crate::clock::Steady;
use crate::command::Command;
use crate::context::Context;
use crate::message::name_hash;
use crate::query::{Cursor, ListQuery, Pending, Query, Reply};
use crate::scan::{Counting, Listing, Round};
use crate::store::{CHUNK_LEN, Place, Store};

/// Nobody waits longer for an outcome.
const WATCH_MS: u64 = 60_000;

enum Running {
    List(Box<Listing>),
    Count(Counting),
}

/// A round of a listing, whose payloads have to be read.
pub(crate) struct Page {
    token: u64,
    listing: Box<Listing>,
    round: Round,
    targets: Vec<Arc<str>>,
}

impl Page {
    pub(crate) fn places(&self) -> impl Iterator<Item = Place> {
        self.round.messages.iter().map(|&(_, place)| place)
    }
}

#[derive(Default)]
pub(crate) struct Queries {
    partition: i32,
    scans: VecDeque<(u64, Running)>,
    watches: Vec<(NameHash, u64, Steady)>,
}

impl Queries {
    pub(crate) fn new(partition: i32) -> Self {
        Self { partition, ..Self::default() }
    }

    pub(crate) fn begin(
        &mut self,
        token: u64,
        query: Query,
        store: &Store,
        cx: &mut Context,
    ) -> Option<Page> {
        match query {
            Query::List(it) => {
                self.scans.push_back((token, Running::List(Listing::new(it).into())))
            }
            Query::Count(it) => self.scans.push_back((token, Running::Count(Counting::new(it)))),
            Query::Find { target, id, preview_bytes } => {
                let scopes: Vec<Option<&str>> = match &target {
                    None if cx.config.rules.dialect == Dialect::Kdelay => {
                        store.targets.iter().map(|(name, _)| Some(&**name)).collect()
                    }
                    target => vec![target.as_deref()],
                };
                let hashes = scopes.into_iter().map(|it| name_hash(&cx.config, it, &id));
                let hashes = hashes.flat_map(|name| store.superseded(name).chain([name]));
                let places = hashes.filter_map(|hash| store.named(hash));
                let messages =
                    places.map(|place| (Cursor::at(store, self.partition, place), place));
                let round = Round { messages: messages.collect(), more: false };
                let (from, until) = (UnixMillis(0), UnixMillis(0));
                let query = ListQuery { target, from, until, after: None, limit: 0, preview_bytes };
                return self.page(token, Listing::new(query).into(), round, store, cx);
            }
            Query::Watch { target, id } => {
                let hash = name_hash(&cx.config, Some(&target), &id);
                // A superseded occurrence that fires says nothing about the series with its name.
                let held =
                    store.named(hash).map(|_| hash).or_else(|| store.superseded(hash).next());
                self.watches.retain(|&(_, _, until)| until > cx.now.steady);
                self.watches.extend(held.map(|hash| (hash, token, cx.now.steady + WATCH_MS)));
                self.reply(token, Reply::Watching(held.is_some()), cx);
            }
        }
        None
    }

    pub(crate) fn is_scanning(&self) -> bool {
        !self.scans.is_empty()
    }

    /// Takes the first scan one step further. Scans take turns.
    pub(crate) fn scan(&mut self, store: &Store, cx: &mut Context) -> Option<Page> {
        let budget = (16 * store.tuning.step_budget).max(CHUNK_LEN as usize);
        match self.scans.pop_front()? {
            (token, Running::List(mut it)) => match it.advance(store, self.partition, budget) {
                Some(round) => return self.page(token, it, round, store, cx),
                None => self.scans.push_back((token, Running::List(it))),
            },
            (token, Running::Count(mut it)) => match it.advance(store, budget) {
                Some(counts) => self.reply(token, Reply::Counts(counts), cx),
                None => self.scans.push_back((token, Running::Count(it))),
            },
        }
        None
    }

    /// `None` if there is nothing to read.
    fn page(
        &mut self,
        token: u64,
        listing: Box<Listing>,
        round: Round,
        store: &Store,
        cx: &mut Context,
    ) -> Option<Page> {
        let targets = round.messages.iter().map(|it| Arc::clone(store.target_of(it.1))).collect();
        let page = Page { token, listing, round, targets };
        if page.targets.is_empty() {
            self.loaded(page, &[], cx);
            return None;
        }
        Some(page)
    }

    pub(crate) fn loaded(&mut self, page: Page, payloads: &[Bytes], cx: &mut Context) {
        let Page { token, mut listing, round, targets } = page;
        let mut unreadable = None;
        for (((cursor, _), target), payload) in round.messages.iter().zip(&targets).zip(payloads) {
            let query = &listing.query;
            if query.target.as_deref().is_some_and(|wanted| wanted != &**target) {
                continue;
            }
            match Payload::decode(payload) {
                Ok(payload) => {
                    let (message, preview_bytes) = ((*cursor, &**target), query.preview_bytes);
                    listing.found.push(Pending::new(&cx.config, message, &payload, preview_bytes));
                }
                Err(cause) => unreadable = Some(cause),
            }
        }
        cx.commands.extend(unreadable.map(|cause| {
            Command::Warn(format!("an answer leaves out a message that cannot be read: {cause}"))
        }));
        if round.more {
            self.scans.push_back((token, Running::List(listing)));
        } else {
            self.reply(token, Reply::Messages(listing.found), cx);
        }
    }

    /// Answers the watches that a committed frame settles.
    pub(crate) fn committed(&mut self, outcomes: &[(NameHash, EventKind)], out: &mut Vec<Command>) {
        self.watches.retain(|&(watched, token, _)| {
            let outcome = outcomes.iter().find(|(hash, _)| *hash == watched);
            let reply = |reply| Command::Reply { token, partition: self.partition, reply };
            out.extend(outcome.map(|&(_, outcome)| reply(Reply::Outcome(outcome))));
            outcome.is_none()
        });
    }

    fn reply(&self, token: u64, reply: Reply, cx: &mut Context) {
        cx.commands.push(Command::Reply { token, partition: self.partition, reply });
    }
}
