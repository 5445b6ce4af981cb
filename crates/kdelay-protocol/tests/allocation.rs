//! The common path allocates nothing. Apart from the other tests, since it swaps the allocator.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use kdelay_protocol::{Record, Request, Rules, Source, Stamp, UnixMillis};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: `pointer` came from `System` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn reading_and_delivering_allocate_nothing() {
    let topic = "t".repeat(249);
    let rules = Rules {
        allowed_targets: vec!["o*d*s".into()],
        intakes: vec![topic.clone()],
        ..Rules::default()
    };
    let timestamp = UnixMillis(1_769_904_000_000);
    let source = Source {
        topic: &topic,
        partition: i32::MAX,
        offset: u64::MAX,
        timestamp,
        occurrence: Some(u64::MAX),
    };
    for (name, value) in [
        ("delay-for", "1h30m"),
        ("delay-for", "30d"),
        ("delay-for", "PT15M"),
        ("delay-for", "0:15:00"),
        ("delay-until", "1772355600000"),
        ("delay-until", "2026-03-01T17:00:00.25+08:00"),
        ("delay-backoff", "5s,10s,30s"),
        ("x-delay", "1500"),
        ("delay-op", "cancel"),
    ] {
        let headers = [
            ("delay-target", "orders"),
            ("delay-id", "a"),
            ("delay-spread", "1s"),
            ("own", "1"),
            (name, value),
        ]
        .map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
        let record = Record { headers: &headers, ..Record::default() };

        let before = ALLOCATIONS.get();
        if let Request::Schedule(schedule) = rules.read(record, source).unwrap() {
            let stamp = Stamp {
                source,
                due: schedule.due,
                target: schedule.target,
                id: schedule.id,
                attempt: schedule.attempt,
            };
            rules.dialect.delivery_headers(record, &stamp, |_, _| {});
        }
        assert_eq!(ALLOCATIONS.get(), before, "{name} {value}");
    }
}
