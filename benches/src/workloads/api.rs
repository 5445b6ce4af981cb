//! Times calls of kdelay's API. `suffix` ends the name of each figure.

use std::ops::Range;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::Bench;
use crate::clock::now_millis;
use crate::plan::digits;
use crate::results::median;
use crate::systems::Kdelay;

const CALLS: usize = 21;

/// Each call must answer with `messages` messages.
fn time_calls(
    bench: &mut Bench,
    kdelay: &Kdelay,
    (name, suffix): (&str, &str),
    messages: usize,
    mut path: impl FnMut() -> String,
) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..CALLS {
        let (path, started) = (path(), Instant::now());
        let (status, body) = kdelay.service.try_get(&path)?;
        times.push(started.elapsed().as_secs_f64() * 1000.0);
        ensure!(status == 200, "{path} answered {status}: {body}");
        let answer: Value = serde_json::from_str(&body)?;
        let found = answer["messages"].as_array().map_or(0, Vec::len);
        ensure!(found == messages, "{path} gave {found} messages, not {messages}");
        ensure!(answer["complete"] == true, "{path} gave an incomplete answer");
    }
    let slowest = times.iter().copied().fold(0.0, f64::max);
    bench.record(&format!("{name}, median{suffix}"), "ms", median(times).context("no calls")?);
    bench.record(&format!("{name}, slowest{suffix}"), "ms", slowest);
    Ok(())
}

pub(super) fn random_pages() -> impl FnMut() -> String {
    let (mut random, now) = (fastrand::Rng::with_seed(1), now_millis());
    move || format!("/api/v1/messages?limit=100&from={}", now + random.u64(..20 * 86_400_000))
}

pub(super) fn time_pages(bench: &mut Bench, kdelay: &Kdelay, suffix: &str) -> Result<()> {
    time_calls(bench, kdelay, ("page of 100", suffix), 100, random_pages())?;
    time_calls(bench, kdelay, ("timeline", suffix), 0, || {
        "/api/v1/timeline?bucket_ms=43200000&buckets=60".into()
    })
}

pub(super) fn time_lookups(
    bench: &mut Bench,
    kdelay: &Kdelay,
    suffix: &str,
    numbers: Range<u64>,
) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(1);
    time_calls(bench, kdelay, ("lookup", suffix), 1, || {
        format!("/api/v1/lookup?id={}", digits(random.u64(numbers.clone())).escape_ascii())
    })
}
