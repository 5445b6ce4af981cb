//! Checks replies to queries. A reply takes time, so it must hold whatever was pending all along,
//! and be exact if nothing changed meanwhile.

use std::collections::BTreeSet;

use kdelay_engine::{CountQuery, Counts, Filter, ListQuery, Pending, Query, Reply};

use super::Model;
use super::message::{Message, Origin, origin_of};
use crate::coverage::Seen;

/// When it queues, its origin, its source, its due time, and the commit that inserted it.
type Row = (u64, Origin, String, u64, (u64, u64));

/// How long a node takes to hear that its transaction has committed.
const HEARD_MS: u64 = 30;

pub(crate) struct Asked {
    query: Query,
    rows: BTreeSet<Row>,
    /// The node knew of every commit before this.
    known_until: u64,
}

fn matches(query: &Query, message: &Message) -> bool {
    let request = &message.sent.request;
    let goes_to = |target: &Option<String>| target.as_ref().is_none_or(|it| it == request.target);
    let has_tags = |filter: &Filter| {
        filter.tags.iter().all(|tag| request.tags.iter().any(|it| it.as_bytes() == tag))
    };
    match query {
        Query::List(list) => {
            goes_to(&list.target)
                && (list.from.0..list.until.0).contains(&message.queued_at)
                && has_tags(&list.filter)
        }
        Query::Match(query) => goes_to(&query.filter.target) && has_tags(&query.filter),
        Query::Count(count) => goes_to(&count.target),
        Query::Find { target, id, .. } => {
            let has_id = request.id.as_ref().is_some_and(|it| it.as_bytes() == id);
            goes_to(target) && has_id
        }
        Query::Watch { .. } | Query::CancelProgress(_) => false,
    }
}

fn count(query: &CountQuery, rows: &[&Row]) -> Vec<u64> {
    let mut counts = vec![0; query.buckets + 2];
    for row in rows {
        let bucket = row.0.checked_sub(query.from.0).map_or(0, |it| it / query.bucket_ms + 1);
        counts[(bucket as usize).min(query.buckets + 1)] += 1;
    }
    counts
}

impl Model {
    fn rows(&self, query: &Query) -> BTreeSet<Row> {
        let row = |it: &Message| (it.queued_at, it.sent.origin, it.source(), it.due, it.inserted);
        // While a request waits its turn in a hand-over, the holder stands for its id.
        self.pending.values().filter(|it| !it.is_waiting && matches(query, it)).map(row).collect()
    }

    pub(crate) fn query(&self, query: &Query, now: u64) -> Asked {
        let (rows, known_until) = (self.rows(query), now - HEARD_MS);
        Asked { query: query.clone(), rows, known_until }
    }

    /// `partitions` are those that the reply speaks for. A node that was disturbed may be behind.
    pub(crate) fn check_reply(
        &self,
        asked: &Asked,
        (partitions, reply): (&[i32], &Reply),
        disturbed_until: u64,
    ) -> Option<Seen> {
        if let (
            Query::List(ListQuery { preview_bytes, .. }) | Query::Find { preview_bytes, .. },
            Reply::Messages(found),
        ) = (&asked.query, reply)
        {
            self.check_previews(found, *preview_bytes);
        }
        if disturbed_until >= asked.known_until {
            return None;
        }
        let rows = self.rows(&asked.query);
        let is_known = |row: &&Row| partitions.contains(&row.1.0) && row.4.0 < asked.known_until;
        let mut lasting: Vec<&Row> = asked.rows.intersection(&rows).filter(is_known).collect();
        // Only counts still have the messages that a cancel by tag or filter has yet to remove.
        let may_be_hidden = |row: &mut &Row| {
            !matches!(asked.query, Query::Count(_))
                && self.cancels.iter().any(|it| it.selects(&self.sent[&row.1], None))
        };
        let hidden = lasting.extract_if(.., may_be_hidden).count();
        let unchanged = self.committed_at < asked.known_until && hidden == 0;
        Some(match (&asked.query, reply) {
            (Query::Count(query), Reply::Counts(Counts { before, buckets, after })) => {
                let (found, least) =
                    ([&[*before], &buckets[..], &[*after]].concat(), count(query, &lasting));
                let enough = found.iter().zip(&least).all(|(found, least)| found >= least);
                let agrees = if unchanged { found == least } else { enough };
                check!("count", agrees, "{query:?} gave {found:?} for {least:?}");
                Seen::CountChecked
            }
            (Query::List(query), Reply::Messages(found)) => {
                let sorted = found.is_sorted_by(|a, b| a.cursor < b.cursor);
                check!("list", sorted && found.len() <= query.limit, "{query:?} gave {found:?}");
                let listed =
                    |row: &&Row| found.iter().any(|it| (&it.source, it.due.0) == (&row.2, row.3));
                // A full page may stop anywhere, but must have no hole.
                let missing = lasting.iter().position(|row| !listed(row));
                let cut_off = |at| found.len() == query.limit && !lasting[at..].iter().any(listed);
                let exact = found.len() == lasting.len().min(query.limit)
                    && missing.is_none_or(|at| at == found.len());
                let agrees = missing.is_none_or(cut_off) && (exact || !unchanged);
                check!("list", agrees, "{query:?} gave {found:?} for {lasting:?}");
                Seen::ListChecked
            }
            (Query::Match(query), Reply::Matched(found)) => {
                let (found, least) = (found.matched as usize, lasting.len());
                check!(
                    "count",
                    found == least || (found > least && !unchanged),
                    "{query:?} gave {found} for {least}"
                );
                Seen::MatchChecked
            }
            (Query::Find { .. }, Reply::Messages(found)) => {
                let found: BTreeSet<_> = found.iter().map(|it| (&it.source, it.due.0)).collect();
                let expected: BTreeSet<_> = lasting.iter().map(|row| (&row.2, row.3)).collect();
                check!(
                    "find",
                    if unchanged { found == expected } else { found.is_superset(&expected) },
                    "{:?} gave {found:?}, not {expected:?}",
                    asked.query
                );
                Seen::FindChecked
            }
            (query, reply) => panic!("[query] {reply:?} does not answer {query:?}"),
        })
    }

    fn check_previews(&self, found: &[Pending], bytes: usize) {
        let preview =
            |field: &Option<Vec<u8>>| field.as_ref().map(|it| it[..it.len().min(bytes)].to_vec());
        for pending in found {
            let request = &self.sent[&origin_of(&pending.source)].request;
            let agrees = (pending.target.as_str(), &pending.id) == (request.target, &request.id)
                && pending.tags == request.tags
                && pending.key == preview(&request.body.key)
                && pending.value == preview(&request.body.value);
            check!("query", agrees, "{pending:?} is not {request:?}");
        }
    }
}
