//! Draws requests and queries. Few names and round times make them collide.

use std::collections::BTreeSet;

use fastrand::Rng;
use kdelay_engine::{CountQuery, Filter, ListQuery, MatchQuery, Query};
use kdelay_protocol::{Dialect, IfPending, Misfire, UnixMillis};

use crate::request::{Headers, Kind, RawRecord, Request, Selection, When};
use crate::settle::FAR_MS;
use crate::setup::{Setup, pick};
use crate::targets::target;

const TAGS: [&str; 3] = ["a", "b", "c"];

pub(crate) struct Workload {
    rng: Rng,
    targets: Vec<&'static str>,
    ids: usize,
    named_percent: u8,
    large_percent: u8,
    /// How many requests have tags, depend on what is pending, or pause an id.
    tagged_percent: u8,
    conditional_percent: u8,
    pause_percent: u8,
    is_etf1: bool,
    /// A series that many requests register again, as a program does at each start.
    job: Option<Kind>,
    /// Under a cap, messages that never end would pause the intake for good.
    endless: bool,
    /// The names that a series without an end has had.
    pub endless_names: BTreeSet<(&'static str, String)>,
    pub paused_names: BTreeSet<(&'static str, String)>,
}

impl Workload {
    /// It uses the `troubled` targets, the healthy ones, and some of the others.
    pub(crate) fn new(setup: &Setup, troubled: &[&'static str], mut rng: Rng) -> Self {
        use target::*;
        let difficult = [LIMITED, ABSENT, SMALL, SECRETIVE, COMPACTED, PICKY];
        let mut targets = [&[ORDERS, ORDERS, SINGLE], troubled].concat();
        targets.extend(difficult.into_iter().filter(|_| rng.u8(..3) == 0));
        let registers_often = rng.u8(..4) == 0;
        let mut workload = Self {
            targets,
            job: None,
            ids: pick(&mut rng, &[2, 8, 40]),
            named_percent: pick(&mut rng, &[5, 50, 90]),
            large_percent: pick(&mut rng, &[1, 1, 1, 40]),
            tagged_percent: pick(&mut rng, &[0, 0, 50]),
            conditional_percent: pick(&mut rng, &[0, 0, 40, 95]),
            pause_percent: pick(&mut rng, &[0, 0, 0, 12]),
            paused_names: BTreeSet::new(),
            is_etf1: setup.config.rules.dialect == Dialect::Etf1,
            endless: setup.config.max_pending.is_none(),
            endless_names: BTreeSet::new(),
            rng,
        };
        workload.job = registers_often.then(|| workload.series());
        workload
    }

    pub(crate) fn target(&mut self) -> &'static str {
        pick(&mut self.rng, &self.targets)
    }

    fn id(&mut self) -> String {
        format!("id-{}", self.rng.usize(..self.ids))
    }

    pub(crate) fn when(&mut self, now: u64) -> When {
        let rng = &mut self.rng;
        match rng.u8(..20) {
            0 => When::Until(now - rng.u64(..5_000)),
            1 => When::For(0),
            2..=3 if self.endless => When::For(rng.u64(2..3_650) * FAR_MS),
            2..=6 => When::For(rng.u64(..100)),
            7..=9 => When::Until((now + rng.u64(..3_000)).next_multiple_of(500)),
            10..=15 => When::For(rng.u64(..3_000)),
            _ => When::For(rng.u64(..15_000)),
        }
    }

    fn body(&mut self) -> RawRecord {
        let rng = &mut self.rng;
        let length = match rng.u8(..100) {
            draw if draw < self.large_percent => pick(rng, &[2_000, 2_500, 2_500, 5_000]),
            90.. => rng.usize(100..600),
            _ => rng.usize(..40),
        };
        let mut value = vec![rng.u8(b'a'..=b'z'); length];
        value.iter_mut().take(8).for_each(|byte| *byte = rng.u8(b'a'..=b'z'));
        if rng.u8(..10) == 0 {
            value.insert(0, b'!');
        }
        let header = |rng: &mut Rng| {
            let value = pick(rng, &[None, Some(&b""[..]), Some(b"\xff\0")]);
            (pick(rng, &["trace", "Type"]).to_owned(), value.map(<[u8]>::to_vec))
        };
        let headers: Headers = (0..rng.usize(..3)).map(|_| header(rng)).collect();
        let key = (rng.u8(..4) > 0).then(|| vec![rng.u8(..6); rng.usize(..3)]);
        RawRecord { key, value: (rng.u8(..12) > 0).then_some(value), headers }
    }

    fn series(&mut self) -> Kind {
        let rng = &mut self.rng;
        let every_ms = pick(rng, &[300, 700, 1_000, 2_000]);
        let times = (!self.endless || rng.bool()).then(|| rng.u64(1..6));
        let misfire = pick(rng, &[Misfire::Once, Misfire::All, Misfire::Skip]);
        Kind::Series { every_ms, times, misfire, cron: every_ms >= 1_000 && rng.bool() }
    }

    pub(crate) fn one_shot(&mut self, when: When, target: &'static str) -> Request {
        let is_tagged = self.rng.u8(..100) < self.tagged_percent;
        let tags = TAGS.into_iter().filter(|_| is_tagged && self.rng.bool()).collect();
        Request { tags, body: self.body(), ..Request::new(Kind::Once(when), target) }
    }

    /// What an operator might cancel, in a run that has tags. `source` is some request's.
    pub(crate) fn selection(&mut self, now: u64, source: Option<Selection>) -> Option<Selection> {
        let (from, target) = (now + self.rng.u64(..3_000), self.target());
        let choices = [
            Selection::Target(target),
            Selection::Tag(pick(&mut self.rng, &TAGS)),
            Selection::IdPrefix("id-1"),
            Selection::Series,
            Selection::Due(from, from + 1_500),
            source?,
        ];
        (self.tagged_percent > 0 && !self.is_etf1).then(|| pick(&mut self.rng, &choices))
    }

    pub(crate) fn request(&mut self, now: u64) -> Request {
        let mut request = self.plain_request(now);
        let rng = &mut self.rng;
        if rng.u8(..100) < self.tagged_percent / 10 {
            let kind = Kind::CancelTag { everywhere: rng.bool() };
            return Request::new(kind, self.target()).tag(pick(&mut self.rng, &TAGS));
        }
        let Some(id) = request.id.clone().filter(|_| request.target != target::FORBIDDEN) else {
            return request;
        };
        if rng.u8(..100) < self.pause_percent {
            self.paused_names.insert((request.target, id.clone()));
            return Request::new(Kind::Pause(rng.u8(..5) < 3), request.target).id(&id);
        }
        let is_series = matches!(request.kind, Kind::Series { .. });
        if (is_series || matches!(request.kind, Kind::Once(_)))
            && rng.u8(..100) < self.conditional_percent
        {
            request.if_pending =
                pick(rng, &[IfPending::Keep, IfPending::KeepDue, IfPending::Replace]);
            let waits = request.if_pending == IfPending::Replace && !is_series && rng.u8(..4) > 0;
            request.max_wait_ms = waits.then(|| pick(rng, &[100, 2_000]));
            request.remember_ms = rng.bool().then(|| pick(rng, &[300, 4_000]));
            request.end = (is_series && rng.u8(..4) == 0)
                .then(|| (now + 2_000).next_multiple_of(4_000) - 1_500);
        }
        request
    }

    fn plain_request(&mut self, now: u64) -> Request {
        if let Some(kind) = self.job.filter(|_| self.rng.u8(..3) == 0) {
            self.endless_names.insert((target::ORDERS, "id-0".into()));
            return Request { body: self.body(), ..Request::new(kind, target::ORDERS).id("id-0") };
        }
        let (when, target) = (self.when(now), self.target());
        let mut request = self.one_shot(when, target);
        request.id = (self.rng.u8(..100) < self.named_percent).then(|| self.id());
        let spread_ms = (self.rng.u8(..8) == 0).then(|| pick(&mut self.rng, &[40, 1_500]));
        request.spread_ms = spread_ms;
        match (self.rng.u8(..100), &request.id) {
            (0, _) => request.kind = Kind::Invalid,
            (1, _) => request.target = target::FORBIDDEN,
            (2..=5, _) => request.kind = Kind::Retry(0),
            (6..=25, Some(id)) => return Request::new(Kind::Cancel, target).id(id),
            (26..=43, Some(id)) => {
                return Request {
                    spread_ms,
                    ..Request::new(Kind::Reschedule(when), target).id(id)
                };
            }
            (44..=57, Some(id)) => {
                request.kind = self.series();
                // One that skips what it misses may never use up its times.
                self.endless_names.insert((target, id.clone()));
            }
            _ => {}
        }
        let rng = &mut self.rng;
        request.partition = (rng.u8(..8) == 0).then(|| pick(rng, &[0, 0, 0, 1, 2, 7]));
        request.max_late_ms = (rng.u8(..10) == 0).then(|| pick(rng, &[5, 200, 2_000]));
        request
    }

    /// The nearest that the intake's dialect can say.
    pub(crate) fn in_dialect(&mut self, request: Request, now: u64) -> Request {
        if !self.is_etf1 {
            return request;
        }
        let kind = match request.kind {
            Kind::Cancel => Kind::Cancel,
            Kind::Once(when) | Kind::Reschedule(when) => {
                Kind::Once(When::Until(when.due(now).next_multiple_of(1_000)))
            }
            _ => Kind::Once(When::Until(now / 1_000 * 1_000)),
        };
        let id = request.id.unwrap_or_else(|| self.rng.u32(..).to_string());
        Request { body: request.body, ..Request::new(kind, request.target).id(&id) }
    }

    pub(crate) fn query(&mut self, now: u64) -> Query {
        let target = self.rng.bool().then(|| self.target().to_owned());
        let from = UnixMillis(now - 3_000 + self.rng.u64(..6_000));
        let preview_bytes = self.rng.usize(..10);
        let tags = TAGS.into_iter().filter(|_| self.tagged_percent > 0 && self.rng.u8(..4) == 0);
        let filter = Filter {
            target: target.clone(),
            tags: tags.map(Vec::from).collect(),
            ..Filter::default()
        };
        match self.rng.u8(..4) {
            3 => Query::Match(MatchQuery { filter, ..MatchQuery::default() }),
            0 => Query::Count(CountQuery { target, from, bucket_ms: 700, buckets: 8 }),
            1 => Query::Find { target, id: self.id().into_bytes(), preview_bytes },
            _ => {
                let until = UnixMillis(from.0 + pick(&mut self.rng, &[2_000, 4_000 * FAR_MS]));
                let limit = pick(&mut self.rng, &[1, 5, 1_000]);
                Query::List(ListQuery {
                    target,
                    from,
                    until,
                    after: None,
                    limit,
                    preview_bytes,
                    filter,
                })
            }
        }
    }
}
