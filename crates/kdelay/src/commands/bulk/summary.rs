//! What a file's messages come to, and what in them is allowed but likely a mistake.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use kdelay_kafka::client::Cluster;
use kdelay_node::ErrorKind;
use kdelay_protocol::{Dialect, UnixMillis};

use crate::clock;
use crate::commands::intake::CONNECT_TIMEOUT;
use crate::commands::output::{self, note};
use crate::message::RequestSummary;

const MOST_IDS: usize = 20;
const MOST_NUMBERS: usize = 10;

/// Some lines or rows: how many, and the first of them.
#[derive(Default)]
struct Numbers {
    count: usize,
    first: Vec<u64>,
}

impl Numbers {
    fn add(&mut self, number: u64) {
        self.count += 1;
        self.first.extend(Some(number).filter(|_| self.count <= MOST_NUMBERS));
    }

    /// Such as `rows 2, 7`.
    fn named(&self, unit: &str) -> String {
        let first = Vec::from_iter(self.first.iter().map(u64::to_string)).join(", ");
        match self.count {
            1 => format!("{unit} {first}"),
            ..=MOST_NUMBERS => format!("{unit}s {first}"),
            count => format!("{unit}s {first} and {} more", count - MOST_NUMBERS),
        }
    }
}

/// Finds the ids that are used more than once.
#[derive(Default)]
struct RepeatedIds {
    /// Where each id first appears. A hash stands for it, so that millions fit in memory.
    first_use: HashMap<u64, u64>,
    repeated: HashSet<u64>,
    hasher: RandomState,
    /// By where they first appear.
    shown: BTreeMap<u64, (String, Numbers)>,
    not_shown: u64,
}

impl RepeatedIds {
    fn add(&mut self, number: u64, target: Option<&str>, id: String) {
        let hash = self.hasher.hash_one((target, &id));
        let first = *self.first_use.entry(hash).or_insert(number);
        if first == number {
            return;
        }
        self.repeated.insert(hash);
        if self.shown.len() < MOST_IDS || self.shown.contains_key(&first) {
            let numbers = Numbers { count: 1, first: vec![first] };
            self.shown.entry(first).or_insert((id, numbers)).1.add(number);
        } else {
            self.not_shown += 1;
        }
    }
}

pub(super) struct Summary {
    pub(super) count: u64,
    /// The first and the last.
    pub(super) dues: Option<(UnixMillis, UnixMillis)>,
    unit: &'static str,
    dialect: Dialect,
    started: UnixMillis,
    ids: RepeatedIds,
    past: Numbers,
    starting_by_until: Numbers,
    targets: BTreeMap<String, Numbers>,
}

impl Summary {
    pub(super) fn new(unit: &'static str, dialect: Dialect) -> Self {
        let (count, dues, ids, past, starting_by_until, targets) = Default::default();
        let started = clock::now();
        Self { count, dues, unit, dialect, started, ids, past, starting_by_until, targets }
    }

    pub(super) fn add(&mut self, number: u64, request: RequestSummary, starts_by_until: bool) {
        self.count += 1;
        if starts_by_until {
            self.starting_by_until.add(number);
        }
        let (Some(due), Some(target)) = (request.due, request.target) else { return };
        let (first, last) = self.dues.unwrap_or((due, due));
        self.dues = Some((first.min(due), last.max(due)));
        if due < self.started {
            self.past.add(number);
        }
        if let Some(id) = request.id {
            self.ids.add(number, self.scope_of_ids(&target), id);
        }
        self.targets.entry(target).or_default().add(number);
    }

    /// An etf1 intake's ids are not per target.
    fn scope_of_ids<'a>(&self, target: &'a str) -> Option<&'a str> {
        (self.dialect == Dialect::Kdelay).then_some(target)
    }

    pub(super) fn is_repeated(&self, request: &RequestSummary) -> bool {
        request.target.as_deref().zip(request.id.as_ref()).is_some_and(|(target, id)| {
            self.ids.repeated.contains(&self.ids.hasher.hash_one((self.scope_of_ids(target), id)))
        })
    }

    pub(super) fn due_times(&self) -> Option<String> {
        let (first, last) = self.dues?;
        let [first, last] = [first, last].map(|due| output::instant(due, self.started));
        Some(format!("first due {first}, last due {last}"))
    }

    pub(super) fn warn(&self) {
        let unit = self.unit;
        for (id, numbers) in self.ids.shown.values() {
            let numbers = numbers.named(unit);
            note(&format!(
                "warning: {numbers}: the id {id:?} is repeated, and names only one message"
            ));
        }
        if self.ids.not_shown > 0 {
            note(&format!("warning: an id is repeated in {} more {unit}s", self.ids.not_shown));
        }
        if self.past.count > 0 {
            let numbers = self.past.named(unit);
            note(&format!("warning: {numbers}: the time is in the past, so it is due at once"));
        }
        if self.starting_by_until.count > 0 {
            note(&format!(
                "note: {}: in a series `until` is the start, not the end; say `start` for that, \
                 and `end` for the last instant",
                self.starting_by_until.named(unit)
            ));
        }
    }

    /// A producer need not be allowed to see its targets, so only one that is missing is reported.
    pub(super) fn warn_of_missing_targets(&self, cluster: &Cluster) {
        if self.targets.is_empty() {
            return;
        }
        let names = Vec::from_iter(self.targets.keys().map(String::as_str));
        let found = match cluster.describe_topics(&names, CONNECT_TIMEOUT) {
            Ok(found) => found,
            Err(error) => return note(&format!("note: the targets are not checked: {error}")),
        };
        for ((target, numbers), found) in self.targets.iter().zip(found) {
            if found.is_err_and(|error| error.kind == ErrorKind::Missing) {
                note(&format!(
                    "warning: {}: the target {target} does not exist; check the name, or create it \
                     in time",
                    numbers.named(self.unit)
                ));
            }
        }
    }
}
