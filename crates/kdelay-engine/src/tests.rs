//! What the parts' unit tests share. Their times are milliseconds after an arbitrary start.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kdelay_protocol::{Rules, UnixMillis};
use kdelay_slotlog::{Flags, Frame, Inserted, LogOffset, Message, Name, NameHash, Serial};

use crate::batch_builder::BatchBuilder;
use crate::clock::Now;
use crate::config::{Config, Events, Tuning};
use crate::context::Context;
use crate::message::QueueItem;
use crate::store::{Logged, Place, Store};

pub(crate) const NAME: NameHash = NameHash([8; 16]);

pub(crate) fn time(ms: u64) -> UnixMillis {
    UnixMillis((1 << 40) + ms)
}

pub(crate) fn at(ms: u64) -> Now {
    let mut now = Now::default();
    now.advance(time(ms));
    now
}

pub(crate) fn context(ms: u64) -> Context {
    let config = Config {
        events: Events::Off,
        target_grace: Duration::MAX,
        relay_wait: Duration::from_secs(5),
        max_request_bytes: 1 << 20,
        ..Config::new("delay".into(), Rules::default())
    };
    Context { now: at(ms), ..Context::new(config, Arc::default()) }
}

/// An ordinary batch that has no room left.
pub(crate) fn full_batch(cx: &Context) -> BatchBuilder<'_> {
    BatchBuilder::full(&cx.config, cx.now)
}

pub(crate) fn unnamed(serial: u64, due_ms: u64) -> Message {
    let (serial, due) = (Serial(serial), time(due_ms));
    Message { serial, due, target: 0, flags: Flags::default(), name: None }
}

/// Scheduled at the start, as [`NAME`].
pub(crate) fn named(serial: u64, due_ms: u64) -> Message {
    Message { name: Some(Name { hash: NAME, scheduled_at: time(0) }), ..unnamed(serial, due_ms) }
}

/// Applies one frame, at the start. Returns what it inserted.
pub(crate) fn commit(
    store: &mut Store,
    new: &[(Message, Bytes)],
    removed: &[Place],
) -> Vec<QueueItem> {
    let inserted =
        new.iter().cloned().map(|(message, payload)| Inserted { message, copy: false, payload });
    let frame =
        Frame { targets: vec!["t".into()], inserted: inserted.collect(), ..Frame::default() };
    let offsets = store.log_end..LogOffset(store.log_end.0 + 1);
    let logged = Logged { offsets, bytes: new.iter().map(|it| it.1.len()).sum() };
    let mut items = Vec::new();
    store.apply(frame, logged, removed, time(0), |store, handle| {
        let Message { due, serial, .. } = new[items.len()].0;
        items.push(QueueItem { due, serial, place: store.place(handle) });
    });
    items
}

/// Unnamed messages with these due times, each with a payload of `bytes`.
pub(crate) fn store_with(dues: &[u64], bytes: usize) -> (Store, Vec<QueueItem>) {
    let mut store = Store::new(Tuning::default());
    let new = (0..).zip(dues).map(|(serial, &due)| (unnamed(serial, due), vec![0; bytes].into()));
    let items = commit(&mut store, &new.collect::<Vec<_>>(), &[]);
    (store, items)
}
