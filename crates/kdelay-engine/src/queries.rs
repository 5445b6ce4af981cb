//! A shard's side of the queries: makes their reads, and sends their replies.
//!
//! Invariant: it changes no message. The worker bounds it, by limiting the queries in hand.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use kdelay_protocol::{Dialect, EventKind};
use kdelay_slotlog::{
    ColdAnswer, ColdRead, DueKey, Filter, Flags, NameHash, Payload, Scan, Scanned,
};

use crate::clock::Steady;
use crate::command::Command;
use crate::context::Context;
use crate::filter::Candidate;
use crate::message::{INTERNAL_TARGET, name_hash};
use crate::pending::Pending;
use crate::query::{CountQuery, Counts, Cursor, ListQuery, Matched, Query, Reply};
use crate::scan::{Counting, FirstInMemory, first_in_memory};
use crate::store::{Place, Store};

/// Nobody waits longer for an outcome.
const WATCH_MS: u64 = 60_000;

/// A listing that has not filled its page by then says how far it has come.
const LISTING_MS: u64 = 1_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    List,
    Find,
    Count,
}

/// It takes several rounds if the messages are large, or few of them match.
struct Listing {
    query: ListQuery,
    purpose: Purpose,
    from: DueKey,
    found: Vec<Pending>,
    tally: Matched,
    /// The last message that it has looked at.
    last: Option<Cursor>,
    /// It has had its first rounds, and now gets one only when its shard may read its backlog.
    is_long: bool,
    ends_at: Steady,
}

impl Listing {
    fn new(query: ListQuery, purpose: Purpose, from: DueKey, now: Steady) -> Self {
        let (found, tally, last, is_long) = Default::default();
        Self { query, purpose, from, found, tally, last, is_long, ends_at: now + LISTING_MS }
    }

    /// How many messages to look at next: twice what should fill the page, going by those so far.
    fn round(&self, store: &Store, cx: &Context) -> usize {
        let (wanted, examined) =
            (self.query.limit - self.found.len(), self.tally.examined as usize);
        let most = store.tuning.step_budget.div_ceil(2);
        match self.purpose {
            Purpose::Count if examined == 0 => first_rounds(store, cx),
            Purpose::Count => most,
            _ if examined == 0 => wanted,
            _ => {
                let enough = wanted.saturating_mul(2 * examined).checked_div(self.found.len());
                enough.map_or(most, |it| it.min(most)).max(wanted)
            }
        }
    }

    /// `next` is the last message that it looked at, if it has not come to the end.
    fn into_reply(self, next: Option<Cursor>) -> Reply {
        match (self.purpose, next) {
            (Purpose::Count, _) => Reply::Matched(Matched { next, ..self.tally }),
            (_, Some(next)) => Reply::FirstMessages(self.found, next),
            (_, None) => Reply::Messages(self.found),
        }
    }
}

/// A query whose turn has yet to come.
enum Waiting {
    List(Box<Listing>),
    Count(CountQuery),
}

/// The messages whose payloads are being read.
struct Page {
    listing: Listing,
    in_memory: Vec<(DueKey, Arc<str>)>,
    /// Those in memory are complete below this.
    until: Option<DueKey>,
    /// By number, as they were when the read began.
    targets: Vec<Option<Arc<str>>>,
}

/// A query that waits for the disk.
enum Reading {
    Names(Box<Query>, Vec<NameHash>),
    Page(Box<Page>),
    Count(Counting),
}

#[derive(Default)]
pub(crate) struct Queries {
    partition: i32,
    waiting: VecDeque<(u64, Waiting)>,
    long_listings: VecDeque<(u64, Listing)>,
    /// In the order of their reads.
    reading: VecDeque<(u64, Reading)>,
    watches: Vec<(NameHash, u64, Steady)>,
}

/// The number of the target that a query names, if it names one. `Err` if that has no messages.
fn target_number(store: &Store, target: Option<&str>) -> Result<Option<u32>, ()> {
    target.map(|name| store.targets.number(name).ok_or(())).transpose()
}

/// Each method that returns a read needs [`Self::answered`] for it.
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
    ) -> Option<ColdRead> {
        let hash = |target: Option<&str>, id: &[u8]| name_hash(&cx.config, target, id);
        let names = match query {
            Query::List(query) => {
                return self.begin_listing(token, query, Purpose::List, store, cx);
            }
            Query::Match(query) => {
                let after = query.after.get(&self.partition).copied();
                if after == Some(None) {
                    self.reply(token, Reply::Matched(Matched::default()), cx);
                    return None;
                }
                let list = ListQuery {
                    after: after.flatten(),
                    ..ListQuery::new(query.filter, usize::MAX, 0)
                };
                return self.begin_listing(token, list, Purpose::Count, store, cx);
            }
            Query::CancelProgress(_) => unreachable!("the sweep answers that"),
            Query::Count(query) => {
                self.waiting.push_back((token, Waiting::Count(query)));
                return None;
            }
            Query::Find { target: None, ref id, .. }
                if cx.config.rules.dialect == Dialect::Kdelay =>
            {
                store.targets.iter().map(|(name, _)| hash(Some(name), id)).collect()
            }
            Query::Find { ref target, ref id, .. } => vec![hash(target.as_deref(), id)],
            Query::Watch { ref target, ref id } => vec![hash(Some(target), id)],
        };
        if !store.has_cold_names() {
            return self.by_name(token, query, &names, store, cx);
        }
        self.reading.push_back((token, Reading::Names(query.into(), names.clone())));
        Some(ColdRead::Names(names))
    }

    fn begin_listing(
        &mut self,
        token: u64,
        query: ListQuery,
        purpose: Purpose,
        store: &Store,
        cx: &mut Context,
    ) -> Option<ColdRead> {
        let after = query.after.map(|after| after.next_in(self.partition));
        let from = after.max(Some(DueKey::first_at(query.from)))?;
        let is_elsewhere =
            !store.features.origins && query.filter.source.is_some_and(|it| it.0 != self.partition);
        let listing = Listing::new(query, purpose, from, cx.now.steady);
        if is_elsewhere {
            self.reply(token, listing.into_reply(None), cx);
        } else {
            self.waiting.push_back((token, Waiting::List(listing.into())));
        }
        None
    }

    /// Those that are being looked up.
    pub(crate) fn names(&self) -> impl Iterator<Item = NameHash> {
        self.reading.iter().flat_map(|(_, reading)| match reading {
            Reading::Names(_, names) => names.iter().copied(),
            _ => [].iter().copied(),
        })
    }

    /// Every message with one of `names` is in memory.
    fn by_name(
        &mut self,
        token: u64,
        query: Query,
        names: &[NameHash],
        store: &Store,
        cx: &mut Context,
    ) -> Option<ColdRead> {
        let Query::Find { target, preview_bytes, .. } = query else {
            // A superseded occurrence that fires says nothing about the series with its name.
            let hash = names[0];
            let is_message = |&it: &NameHash| {
                store
                    .named(it)
                    .is_some_and(|at| !store.entry(at).message.flags.has(Flags::INTERNAL))
            };
            let held = [hash].into_iter().chain(store.superseded(hash)).find(is_message);
            self.watches.retain(|&(_, _, until)| until > cx.now.steady);
            self.watches.extend(held.map(|hash| (hash, token, cx.now.steady + WATCH_MS)));
            self.reply(token, Reply::Watching(held.is_some()), cx);
            return None;
        };
        let hashes = names.iter().flat_map(|&name| store.superseded(name).chain([name]));
        let places: Vec<Place> = hashes.filter_map(|hash| store.named(hash)).collect();
        let query =
            ListQuery::new(Filter { target, ..Filter::default() }, usize::MAX, preview_bytes);
        let listing = Listing::new(query, Purpose::Find, DueKey::MAX, cx.now.steady);
        self.read_page(token, listing, (FirstInMemory { places, until: None }, None), store, cx)
    }

    pub(crate) fn scan_at(&self) -> Steady {
        let ends = self.long_listings.iter().map(|(_, listing)| listing.ends_at);
        ends.fold(Steady::AT_ONCE.only_if(!self.waiting.is_empty()), Steady::min)
    }

    /// Gives one list or count its turn, and ends the long ones whose time is up.
    pub(crate) fn scan(&mut self, store: &Store, cx: &mut Context) -> Option<ColdRead> {
        for (token, listing) in std::mem::take(&mut self.long_listings) {
            match listing.last.filter(|_| listing.ends_at <= cx.now.steady) {
                Some(last) => self.reply(token, listing.into_reply(Some(last)), cx),
                None => self.long_listings.push_back((token, listing)),
            }
        }
        match self.waiting.pop_front()? {
            (token, Waiting::List(listing)) => self.read_round(token, *listing, store, cx),
            (token, Waiting::Count(query)) => {
                let Ok(target) = target_number(store, query.target.as_deref()) else {
                    self.reply(token, Reply::Counts(Counts::sum(query.buckets, [])), cx);
                    return None;
                };
                let (counting, read) = Counting::begin(store, &query, target);
                match read {
                    Some(_) => self.reading.push_back((token, Reading::Count(counting))),
                    None => self.reply(token, Reply::Counts(counting.finish(&[])), cx),
                }
                read
            }
        }
    }

    pub(crate) fn has_long_listings(&self) -> bool {
        !self.long_listings.is_empty()
    }

    pub(crate) fn is_reading_long_listing(&self) -> bool {
        self.reading.iter().any(|it| matches!(&it.1, Reading::Page(page) if page.listing.is_long))
    }

    pub(crate) fn scan_long_listing(
        &mut self,
        store: &Store,
        cx: &mut Context,
    ) -> Option<ColdRead> {
        let (token, listing) = self.long_listings.pop_front()?;
        self.read_round(token, listing, store, cx)
    }

    fn read_round(
        &mut self,
        token: u64,
        listing: Listing,
        store: &Store,
        cx: &mut Context,
    ) -> Option<ColdRead> {
        let Listing { query, from, .. } = &listing;
        let Ok(target) = target_number(store, query.target.as_deref()) else {
            return self.read_page(token, listing, Default::default(), store, cx);
        };
        let (end, limit) = (DueKey::first_at(query.until), listing.round(store, cx));
        let scan = Scan { target, keys: *from..end, limit };
        let in_memory = first_in_memory(store, &scan, page_bytes(store));
        let cold = store.first_cold(target).map(|first| first.max(*from)..end);
        let cold = cold.filter(|keys| !keys.is_empty()).map(|keys| Scan { keys, ..scan });
        self.read_page(token, listing, (in_memory, cold), store, cx)
    }

    fn read_page(
        &mut self,
        token: u64,
        listing: Listing,
        (FirstInMemory { places, until }, scan): (FirstInMemory, Option<Scan>),
        store: &Store,
        cx: &mut Context,
    ) -> Option<ColdRead> {
        if places.is_empty() && scan.is_none() {
            self.reply(token, listing.into_reply(None), cx);
            return None;
        }
        let describe = |&place: &Place| {
            (DueKey::of(&store.entry(place).message), Arc::clone(store.target_of(place)))
        };
        let in_memory = places.iter().map(describe).collect();
        let targets = scan.as_ref().map(|_| store.targets.names()).unwrap_or_default();
        self.reading
            .push_back((token, Reading::Page(Page { listing, in_memory, until, targets }.into())));
        let also = places.into_iter().map(|place| store.extent(place)).collect();
        Some(ColdRead::Page { scan, bytes: page_bytes(store), also })
    }

    /// The answer to its oldest read.
    pub(crate) fn answered(
        &mut self,
        answer: ColdAnswer,
        store: &mut Store,
        cx: &mut Context,
    ) -> Option<ColdRead> {
        let (token, reading) = self.reading.pop_front().expect("a read is outstanding");
        match (reading, answer) {
            (Reading::Names(query, names), ColdAnswer::Names(found)) => {
                found.into_iter().for_each(|cold| _ = store.load(cold));
                return self.by_name(token, *query, &names, store, cx);
            }
            (Reading::Page(page), ColdAnswer::Page(cold, payloads)) => {
                self.page_read(token, *page, (cold, payloads), store, cx);
            }
            (Reading::Count(counting), ColdAnswer::Counts(before)) => {
                self.reply(token, Reply::Counts(counting.finish(&before)), cx);
            }
            _ => unreachable!("a read gets an answer of its own kind"),
        }
        None
    }

    fn page_read(
        &mut self,
        token: u64,
        page: Page,
        read: (Scanned, Vec<Bytes>),
        store: &Store,
        cx: &mut Context,
    ) {
        let (Page { mut listing, in_memory, until, targets }, (cold, payloads)) = (page, read);
        let Listing { query, found, purpose, tally, last, .. } = &mut listing;
        let until = until.map_or(cold.next, |it| it.min(cold.next));
        let cold = cold.entries.iter().map(|cold| {
            let target = targets[cold.entry.message.target as usize].clone();
            (cold.key(), target.expect("a pending message's target is known"))
        });
        let mut messages = Vec::from_iter(in_memory.into_iter().chain(cold).zip(payloads));
        messages.sort_by_key(|((key, _), _)| *key);

        let (mut unreadable, partition) = (None, self.partition);
        for ((key, target), payload) in messages.iter().take_while(|((key, _), _)| *key < until) {
            (tally.examined, *last) = (tally.examined + 1, Some(Cursor::new(*key, partition)));
            let is_wanted = query.target.as_deref().is_none_or(|wanted| wanted == &**target);
            if !is_wanted || &**target == INTERNAL_TARGET || found.len() == query.limit {
                continue;
            }
            let Ok(payload) = &Payload::decode(payload).map_err(|it| unreadable = Some(it)) else {
                continue;
            };
            let message = Candidate { partition, key: *key, target, payload };
            if message.meets(&query.filter) && store.cancels.find(&cx.config, &message).is_none() {
                tally.matched += 1;
                let whole = *purpose == Purpose::Find || query.filter.source.is_some();
                let shown = || Pending::new(cx, &message, query.preview_bytes, whole);
                found.extend((*purpose != Purpose::Count).then(shown));
            }
        }
        cx.commands.extend(unreadable.map(|cause| {
            Command::Warn(format!("an answer leaves out a message that cannot be read: {cause}"))
        }));
        let has_more = found.len() < query.limit && until < DueKey::first_at(query.until);
        let (is_long, last) = (tally.examined as usize >= first_rounds(store, cx), *last);
        let listing = Listing { from: until, is_long, ..listing };
        if !has_more || (listing.ends_at <= cx.now.steady && last.is_some()) {
            self.reply(token, listing.into_reply(last.filter(|_| has_more)), cx);
        } else if is_long {
            self.long_listings.push_back((token, listing));
        } else {
            self.waiting.push_back((token, Waiting::List(listing.into())));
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

/// How many messages a listing may look at in one shard before it counts as long.
fn first_rounds(store: &Store, cx: &Context) -> usize {
    store.tuning.step_budget.div_ceil(cx.shards.max(2))
}

/// How much of payloads a round of a listing reads from memory's slots, and again from cold ones.
fn page_bytes(store: &Store) -> usize {
    store.tuning.batch_bytes
}
