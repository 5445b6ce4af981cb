//! Registers a few series again and again, from every partition.
//!
//! Invariant: no figure is given unless each series has fired once for each second.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use kdelay_kafka::client::Sender;
use kdelay_protocol::{Header, IfPending, Record};

use super::pipe::{PARTITIONS, Pipe, Tail};
use crate::clock::{await_count, sleep_until};
use crate::ledger::Arrivals;
use crate::plan::digits;

const IDS: u64 = 12;
const EVERY_MS: u64 = 1_000;

impl Pipe {
    /// Sends `rate` registrations a second during `span`. Returns the occurrences that fell due in
    /// it after the first, timed by the broker's append times.
    pub(crate) fn register_often(
        &self,
        mode: IfPending,
        rate: u64,
        span: Range<u64>,
    ) -> Result<Arrivals> {
        let (target, sender) = (self.another_target(), Sender::new(&self.connection)?);
        let (mut refusal, mut random) = (None, fastrand::Rng::with_seed(rate));
        let mut pipeline = sender.pipeline(|_, result| refusal = result.err().or(refusal.take()));
        let times = ((span.end - span.start) / EVERY_MS + 2).to_string();
        for nth in 0..(span.end - span.start) * rate / 1_000 {
            sleep_until((span.start + nth * 1_000 / rate) / 5 * 5);
            let (id, value) = (digits(random.u64(..IDS)), digits(nth));
            let headers: [Header; 6] = [
                (b"delay-target", Some(target.topic.as_bytes())),
                (b"delay-id", Some(&id)),
                (b"delay-every", Some(b"1s")),
                (b"delay-times", Some(times.as_bytes())),
                (b"delay-misfire", Some(b"all")),
                (b"delay-if-pending", Some(mode.as_str().as_bytes())),
            ];
            let record = Record { key: Some(&id), value: Some(&value), headers: &headers };
            pipeline.push(&self.intake, Some(random.i32(0..self.partitions)), record);
        }
        pipeline.finish();
        refusal.map_or(Ok(()), Err)?;

        let dues = (span.start + EVERY_MS).next_multiple_of(EVERY_MS)..span.end;
        let expected = IDS * dues.clone().step_by(EVERY_MS as usize).count() as u64;
        let mut tail = Tail::start(&self.connection, &target.topic, vec![0; PARTITIONS as usize])?;
        let (mut arrivals, mut count) = (BTreeMap::new(), 0);
        await_count("the occurrences", expected, Duration::ZERO, || {
            tail.poll(|fetched| {
                let due = fetched.record.headers.iter().find(|it| it.0 == b"delayed-due");
                let due = due.and_then(|it| str::from_utf8(it.1?).ok()?.parse().ok());
                if let Some(due) = due.filter(|due: &u64| dues.contains(due)) {
                    let at = fetched.timestamp.map_or(0, |at| at.0);
                    arrivals.insert((fetched.record.key.map(<[u8]>::to_vec), due), at);
                    count += 1;
                }
            })?;
            Ok(arrivals.len() as u64)
        })?;
        ensure!(count == expected, "{count} deliveries came for {expected} occurrences");
        ensure!(arrivals.iter().all(|((_, due), at)| at >= due), "an occurrence came early");
        Ok(arrivals.into_iter().map(|((_, due), at)| (due, at * 1_000)).collect())
    }
}
