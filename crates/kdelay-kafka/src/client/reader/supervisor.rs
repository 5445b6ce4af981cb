//! Tells an idle reader from a stuck one, and makes a new client for the latter.
//!
//! When a partition has been quiet for a while, the reader's own client requests its end offset. An
//! idle reader gets its position. A stuck one gets a later offset, or no response.
//!
//! Invariant: nothing here blocks, and at most one request or one new client is under way.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use rdkafka::Offset;

use super::partition::Partitions;
use crate::client::job::Job;
use crate::client::native::{Client, offsets};
use crate::client::stall::{STALL_LIMIT, StallDetector};
use crate::client::traffic::Api;
use crate::client::{Connection, ReaderOptions, Result};

const CHECK_EVERY: Duration = Duration::from_millis(500);
const QUIET_AFTER: Duration = Duration::from_secs(2);
/// Long, because a request that times out closes the connection that the fetches use.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
/// A fetch that is under way may be a large one on a slow network.
const FETCH_STALL_LIMIT: Duration = Duration::from_secs(15);

/// By partition. The end is 0 if the broker says that there is nothing to read.
type Ends = HashMap<i32, u64>;

pub(super) struct Supervisor {
    connection: Connection,
    options: ReaderOptions,
    detector: StallDetector,
    check_at: Instant,
    request: Option<Job<Ends>>,
    successor: Option<Job<Client>>,
}

impl Supervisor {
    pub(super) fn new(connection: &Connection, options: ReaderOptions) -> Self {
        Self {
            connection: connection.clone(),
            options,
            detector: StallDetector::new("reader"),
            check_at: Instant::now() + QUIET_AFTER,
            request: None,
            successor: None,
        }
    }

    pub(super) fn is_due(&self) -> bool {
        Instant::now() >= self.check_at
    }

    /// Returns the client to go on with, once the present one has been found stuck.
    pub(super) fn poll(&mut self, client: &Client, all: &mut Partitions) -> Option<Result<Client>> {
        let now = Instant::now();
        if now < self.check_at {
            return None;
        }
        self.check_at = now + CHECK_EVERY;
        if self.successor.is_some() {
            return Job::take_if_done(&mut self.successor).inspect(|_| self.request = None);
        }
        let ends = Job::take_if_done(&mut self.request).and_then(Result::ok).unwrap_or_default();
        all.iter_mut().for_each(|(number, it)| it.check_alive(ends.get(number).copied()));
        let traffic = client.traffic();
        let stalled_since = all.values().filter_map(|partition| partition.stalled_since).min();
        self.detector
            .set_stall(stalled_since.and(stalled_since.max(traffic.throttled_until())), now);
        let limit = if traffic.awaits(Api::Fetch) { FETCH_STALL_LIMIT } else { STALL_LIMIT };
        if let Some(cause) = self.detector.stuck(limit, || self.connection.reachable()) {
            self.detector.replacing(cause, now);
            let (settings, options) = (self.connection.settings.clone(), self.options.clone());
            let make = move || Client::consumer(settings.reader(&options)?);
            self.successor = Some(Job::spawn("kafka-reader", make));
        } else if all.values().any(|partition| now >= partition.alive_at + QUIET_AFTER) {
            self.request_ends(client.clone(), all, now);
        }
        None
    }

    /// One request serves all the partitions that are quiet or nearly so.
    fn request_ends(&mut self, client: Client, all: &mut Partitions, now: Instant) {
        let (topic, mut quiet) = (self.options.topic.clone(), Vec::new());
        for (&number, partition) in all.iter_mut().filter(|it| now >= it.1.alive_at + CHECK_EVERY) {
            partition.stalled_since.get_or_insert(now);
            quiet.push(number);
        }
        let request = move || match offsets::list_offsets(
            &client,
            &topic,
            &quiet,
            Offset::End,
            REQUEST_TIMEOUT,
        ) {
            Err(error) if !error.is_retriable() => Ok(quiet.iter().map(|&it| (it, 0)).collect()),
            ends => ends,
        };
        self.request.get_or_insert_with(|| Job::spawn("kafka-reader", request));
    }
}
