//! Collects the nodes' warnings, and prints a trace of a run on virtual time.
//!
//! Invariant: a run is the same with and without its trace.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Write};
use std::sync::Once;

use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::Interest;
use tracing::{Event, Level, Metadata, Subscriber};

thread_local! {
    /// The time, while this thread's run is traced.
    static TRACED_AT: Cell<Option<u64>> = const { Cell::new(None) };
    static SPEAKER: Cell<Option<(usize, &'static str)>> = const { Cell::new(None) };
    static WARNINGS: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub(crate) fn install() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing::subscriber::set_global_default(Collector).expect("nothing else collects the log");
    });
    // A run that panicked may have left these behind.
    set_speaker(None);
    take_warnings();
}

pub(crate) fn trace_at(now: Option<u64>) {
    TRACED_AT.set(now);
}

pub(crate) fn is_tracing() -> bool {
    TRACED_AT.get().is_some()
}

/// The machine and the task that are running.
pub(crate) fn set_speaker(speaker: Option<(usize, &'static str)>) {
    SPEAKER.set(speaker);
}

/// The task that is running.
pub(crate) fn speaker() -> Option<&'static str> {
    SPEAKER.get().map(|(_, task)| task)
}

pub(crate) fn take_warnings() -> Vec<String> {
    WARNINGS.take()
}

pub(crate) fn print(what: fmt::Arguments<'_>) {
    let ms = TRACED_AT.get().unwrap_or(0) as f64 / 1_000.0;
    match SPEAKER.get() {
        Some((machine, task)) => println!("{ms:>11.3} node {machine} {task}: {what}"),
        None => println!("{ms:>11.3} {what}"),
    }
}

struct Collector;

#[derive(Default)]
struct Line {
    message: String,
    fields: String,
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        let _ = match field.name() {
            "message" => write!(self.message, "{value:?}"),
            name => write!(self.fields, " {name}={value:?}"),
        };
    }
}

impl Subscriber for Collector {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        if metadata.is_event() { Interest::sometimes() } else { Interest::never() }
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && (*metadata.level() <= Level::WARN || is_tracing())
    }

    fn event(&self, event: &Event<'_>) {
        let (level, mut line) = (*event.metadata().level(), Line::default());
        event.record(&mut line);
        let line = line.message + &line.fields;
        trace!("{level} {line}");
        if level <= Level::WARN {
            WARNINGS.with_borrow_mut(|warnings| warnings.push(line));
        }
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}
