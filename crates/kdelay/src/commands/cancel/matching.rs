//! Counts the messages that meet a filter, or cancels them, and shows how far that is.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::commands::Exit;
use crate::commands::output::{self, Format};
use crate::commands::remote::Remote;
use crate::http::wire::{CancelStatus, CountPage, Stats};
use crate::message::MessageFilter;

const POLL_PAUSE: Duration = Duration::from_millis(100);
/// How long to watch a cancel that does not move: when all partitions answer, and when not.
const PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE_IN_OUTAGE: Duration = Duration::from_secs(5);

pub(super) struct Count {
    pub(super) matched: u64,
    /// Requests that the service had yet to read, which a cancel would reach too.
    pub(super) unread: u64,
    pub(super) exit: Exit,
}

pub(super) fn count(remote: &Remote, filter: &MessageFilter) -> Result<Count> {
    let unread = remote.get::<Stats>("stats", &[])?.lag;
    if unread > 0 {
        output::note(&format!("note: {unread} requests are not read yet, so more may match"));
    }
    let progress = output::progress("counting; examined", None);
    let (mut matched, mut after, mut exit) = (0, None, Exit::Done);
    loop {
        let mut query = filter.to_query();
        query.push(("after", after));
        let page: CountPage = remote.get("count", &query)?;
        matched += page.matched;
        progress.inc(page.examined);
        if exit == Exit::Done {
            exit = progress.suspend(|| output::covered(&page.coverage));
        }
        after = page.next;
        if after.is_none() {
            return Ok(Count { matched, unread, exit });
        }
    }
}

pub(super) fn cancel(remote: &Remote, filter: &MessageFilter, format: &Format) -> Result<Exit> {
    let status = follow(remote, remote.post("cancel-matching", filter)?)?;
    let CancelStatus { cancelled, in_force, done, waiting_partitions, .. } = &status;
    if !in_force {
        output::note(&format!(
            "warning: the cancel is in Kafka and will be applied, but partitions \
             {waiting_partitions:?} have not confirmed it\n help: `kdelay stats` says why"
        ));
    } else if !done {
        output::note("warning: the messages are stopped, but the service is still removing them");
    } else if *cancelled == 0 {
        output::note("no such message was pending");
    }
    let so_far = if *done { "" } else { " so far" };
    format.print(&status, &format!("cancelled {cancelled}{so_far}"))?;
    Ok(if *done { Exit::Done } else { Exit::Partial })
}

/// Watches a cancel until it is done, or has stopped moving.
fn follow(remote: &Remote, mut status: CancelStatus) -> Result<CancelStatus> {
    let progress = output::percent();
    let (mut moved_at, mut is_announced) = (Instant::now(), false);
    while !status.done {
        if status.in_force && !std::mem::replace(&mut is_announced, true) {
            progress.suspend(|| {
                output::note("the messages are stopped; counting them as they are removed")
            });
        }
        let patience = if status.coverage.complete { PATIENCE } else { PATIENCE_IN_OUTAGE };
        if moved_at.elapsed() >= patience {
            break;
        }
        progress.set_message(format!("cancelled {}", status.cancelled));
        progress.set_position((status.ratio * 100.0) as u64);
        thread::sleep(POLL_PAUSE);
        let next: CancelStatus = remote
            .get("cancel-progress", &[("offset", Some(status.offset.to_string()))])
            .context("the cancel is in Kafka and goes on, but its progress cannot be read")?;
        if next.cancelled > status.cancelled || next.ratio > status.ratio {
            moved_at = Instant::now();
        }
        // A partition's new owner counts from zero.
        status = CancelStatus { cancelled: next.cancelled.max(status.cancelled), ..next };
    }
    Ok(status)
}
