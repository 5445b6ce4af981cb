//! Cancels by tag and by filter in a backlog of 10 million, beside a steady stream of other messages.
//!
//! Invariant: after each, kdelay counts exactly the messages that it should.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use kdelay_testkit::{eventually, try_post};
use serde_json::Value;

use super::Bench;
use super::common::{STEADY_MS, steady_lateness};
use super::growth::await_rest;
use crate::clock::{alongside, await_count, millis, now_millis, sample_every, sleep_until};
use crate::plan::{Naming, Plan, Timing, digits};
use crate::systems::{Kdelay, PARTITIONS, System};

const MILLION: u64 = 1_000_000;
const STREAM_RATE: u64 = 1_000;
const MESSAGES_PER_USER: u64 = 10;
const CANCEL_RATE: u64 = 1_000;

pub(super) fn cancels(bench: &mut Bench) -> Result<()> {
    let kdelay = Kdelay::start(bench.rig, bench.kind, PARTITIONS)?;
    let naming = Naming::Tagged(MESSAGES_PER_USER);
    let users = Plan::new(bench.count(9 * MILLION), Timing::far_off(), naming, bench.payload_bytes);
    kdelay.take_in(&users)?;
    kdelay.await_pending(users.count())?;
    kdelay.trim()?;
    await_rest(&kdelay)?;
    beside_a_stream(bench, &kdelay, "usually", bench.span(2 * STEADY_MS), || Ok(()))?;
    withdraw_a_campaign(bench, &kdelay, users.count())?;
    let left = withdraw_users(bench, &kdelay, &users)?;
    cancel_by_filter(bench, &kdelay, &users, left)
}

/// Records the lateness of other messages for `steady_ms`, from when `work` begins.
fn beside_a_stream<T: Send>(
    bench: &mut Bench,
    kdelay: &Kdelay,
    case: &str,
    steady_ms: u64,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    let steady_from = now_millis() + Plan::PACED_LEAD_IN_MS;
    let work = |_: &_| {
        sleep_until(steady_from);
        work()
    };
    let (result, lateness) =
        alongside(work, || steady_lateness(kdelay, STREAM_RATE, steady_ms, bench.payload_bytes))?;
    bench.record_lateness(case, &lateness);
    Ok(result)
}

fn await_sweeps(kdelay: &Kdelay) -> Result<()> {
    let is_sweeping = || kdelay.service.metric("kdelay_cancels_in_progress") > 0;
    eventually(millis(5_000), "a sweep to begin", is_sweeping);
    eventually(millis(600_000), "the sweeps to end", || !is_sweeping());
    Ok(())
}

/// A million that have begun to leave, at 2,000 a second.
fn withdraw_a_campaign(bench: &mut Bench, kdelay: &Kdelay, others: u64) -> Result<()> {
    let (count, from, target) =
        (bench.count(MILLION), now_millis() + bench.span(20_000), kdelay.pipe.another_target());
    let timing = Timing::Within { from, span: count / 2 };
    let campaign = Plan::new(count, timing, Naming::Tagged(count), bench.payload_bytes);
    kdelay.pipe.take_in(&campaign, &target)?;
    ensure!(now_millis() < from, "the campaign fell due before it was taken in");
    sleep_until(from);
    let (cancelled_at, took) =
        beside_a_stream(bench, kdelay, "beside one large tag", bench.span(STEADY_MS), || {
            let (started, tag) = (Instant::now(), campaign.numbers.start);
            let cancelled_at = kdelay.pipe.cancel_tags([tag].into_iter(), 1)?;
            await_sweeps(kdelay).map(|()| (cancelled_at, started.elapsed()))
        })?;
    kdelay.await_pending(others)?;
    let (delivered, last) = kdelay.pipe.last_delivery(&target)?;
    ensure!(delivered > 0, "the campaign had not begun");
    bench.record("last delivery after its cancel", "ms", last.saturating_sub(cancelled_at) as f64);
    bench.record("until the sweep has ended", "s", took.as_secs_f64());
    Ok(())
}

/// Returns how many messages are left.
fn withdraw_users(bench: &mut Bench, kdelay: &Kdelay, users: &Plan) -> Result<u64> {
    let span = bench.span(90_000);
    let cancels = span * CANCEL_RATE / 1_000;
    let stride = users.count() / MESSAGES_PER_USER / cancels * MESSAGES_PER_USER;
    let (tags, service) =
        ((0..cancels).map(|nth| users.numbers.start + nth * stride), &kdelay.service);
    let sample = || {
        (
            service.rss_bytes(),
            service.metric("kdelay_cancels_in_progress"),
            service.metric("kdelay_intake_lag_records"),
        )
    };
    let (samples, _) = beside_a_stream(bench, kdelay, "beside many tags", span, || {
        alongside(
            |ended| sample_every(millis(1_000), ended, sample),
            || kdelay.pipe.cancel_tags(tags, CANCEL_RATE),
        )
    })?;
    let most = |of: fn(&(u64, u64, u64)) -> u64| samples.iter().map(of).max().unwrap_or(0) as f64;
    bench.record("resident before many tags", "MB", samples[0].0 as f64 / 1e6);
    bench.record("resident at most", "MB", most(|it| it.0) / 1e6);
    bench.record(
        "cancels in force in a partition, at most",
        "cancels",
        most(|it| it.1) / f64::from(PARTITIONS),
    );
    bench.record("unread requests, at most", "records", most(|it| it.2));
    let left = users.count() - cancels * MESSAGES_PER_USER;
    await_sweeps(kdelay)?;
    kdelay.await_pending(left).map(|()| left)
}

fn answer((status, body): (u16, String)) -> Result<Value> {
    ensure!(status == 200, "the API answered {status}: {body}");
    Ok(serde_json::from_str(&body)?)
}

/// By the key of one message, so that every payload has to be read.
fn cancel_by_filter(bench: &mut Bench, kdelay: &Kdelay, users: &Plan, pending: u64) -> Result<()> {
    let key = digits(users.numbers.end - 1).escape_ascii().to_string();
    let get = |path: String| answer(kdelay.service.try_get(&format!("/api/v1/{path}"))?);
    let counting =
        beside_a_stream(bench, kdelay, "beside a dry run", bench.span(STEADY_MS), || {
            let (started, mut after, mut matched) = (Instant::now(), Some(String::new()), 0);
            while let Some(cursor) = after {
                let page = get(format!("count?key={key}{cursor}"))?;
                matched += page["matched"].as_u64().context("the count is missing")?;
                after = page["next"].as_str().map(|next| format!("&after={next}"));
            }
            ensure!(matched == 1, "{matched} messages have the key");
            Ok(started.elapsed())
        })?;
    let cancelling =
        beside_a_stream(bench, kdelay, "beside a filter", bench.span(STEADY_MS), || {
            let (started, url) =
                (Instant::now(), format!("{}/api/v1/cancel-matching", kdelay.service.url()));
            let offset =
                answer(try_post(&url, &format!(r#"{{"key": "{key}"}}"#))?)?["offset"].take();
            await_count("the cancel", 1, millis(100), || {
                Ok((get(format!("cancel-progress?offset={offset}"))?["done"] == true).into())
            })?;
            Ok(started.elapsed())
        })?;
    kdelay.await_pending(pending - 1)?;
    bench.record("examined by a dry run", "/s", pending as f64 / counting.as_secs_f64());
    bench.record("examined by a cancel", "/s", pending as f64 / cancelling.as_secs_f64());
    Ok(())
}
