//! Reads an intake's events, and compares them with what was delivered.

use std::collections::BTreeSet;

use kdelay_testkit::{PATIENCE, Received, Scenario};
use serde::Deserialize;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Event {
    pub event: String,
    pub at: i64,
    pub due: Option<i64>,
    pub id: Option<String>,
    pub target: Option<String>,
    pub source: String,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    #[serde(rename = "by")]
    _by: Option<String>,
    #[serde(rename = "detail")]
    _detail: Option<String>,
}

pub(crate) struct Events(Vec<Event>);

impl Events {
    /// All that has been written so far.
    pub(crate) fn read(scene: &Scenario) -> Self {
        let collector = scene.kafka.collect(&[&scene.topic("events")]);
        collector.catch_up(PATIENCE);
        let parse = |record: &Received| {
            let event: Event = serde_json::from_str(record.value_text()).expect("an event");
            let key = event.id.as_ref().unwrap_or(&event.source);
            assert_eq!(record.key.as_deref(), Some(key.as_bytes()));
            event
        };
        Self(collector.records().iter().map(parse).collect())
    }

    pub(crate) fn of_kind(&self, kind: &str) -> Vec<&Event> {
        self.0.iter().filter(|it| it.event == kind).collect()
    }

    /// What happened to an id, less the `unmatched` of partitions that did not hold it.
    pub(crate) fn story(&self, id: &str) -> Vec<&str> {
        let about = self.0.iter().filter(|it| it.id.as_deref() == Some(id));
        about.map(|it| it.event.as_str()).filter(|&kind| kind != "unmatched").collect()
    }

    /// Each delivery has one event that says where it lies, and none was early.
    #[track_caller]
    pub(crate) fn assert_reports(&self, deliveries: &[Received]) {
        let events = self.of_kind("delivered");
        let reported = events.iter().map(|it| {
            assert!(Some(it.at) >= it.due, "reported early: {it:?}");
            let place = (it.target.as_deref(), it.partition, it.offset);
            (place, it.due, it.id.as_deref(), Some(it.source.as_str()))
        });
        let seen = deliveries.iter().map(|it| {
            assert!(Some(it.timestamp) >= it.due(), "delivered early: {it:?}");
            let place = (Some(it.topic.as_str()), Some(it.partition), Some(it.offset));
            (place, it.due(), it.header("delayed-id"), it.header("delayed-source"))
        });
        assert_eq!(reported.collect::<BTreeSet<_>>(), seen.collect::<BTreeSet<_>>());
        assert_eq!(events.len(), deliveries.len());
    }
}
