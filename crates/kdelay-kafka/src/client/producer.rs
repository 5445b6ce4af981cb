//! What the two producers share: settings and a bounded cache of topic handles.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Result;
use super::native::{Client, Topic};

pub(super) const SETTINGS: &[(&str, &str)] = &[
    ("enable.idempotence", "true"),
    ("partitioner", "murmur2_random"),
    // A flush sends at once whatever the linger, which only keeps batches whole until then.
    ("linger.ms", "2"),
    ("batch.size", "1000000"),
    ("message.max.bytes", "268435456"),
    // More than the largest record, or a sender that waits for room could wait for ever.
    ("queue.buffering.max.kbytes", "524288"),
    ("queue.buffering.max.messages", "500000"),
];

const MAX_CACHED: usize = 1024;
const REFRESH_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(super) struct TopicCache {
    cached: HashMap<String, Cached>,
    opened: usize,
}

struct Cached {
    topic: Topic,
    refreshed: Option<Instant>,
}

impl TopicCache {
    pub(super) fn with<T>(
        &mut self,
        client: &Client,
        name: &str,
        action: impl FnOnce(&Topic) -> T,
    ) -> Result<T> {
        if let Some(cached) = self.cached.get(name) {
            return Ok(action(&cached.topic));
        }
        let topic = Topic::new(client, name)?;
        if self.cached.len() >= MAX_CACHED {
            self.cached.clear();
        }
        let result = action(&topic);
        self.cached.insert(name.to_owned(), Cached { topic, refreshed: None });
        self.opened += 1;
        Ok(result)
    }

    /// Asks for fresh metadata in the background: librdkafka remembers that a topic or partition was
    /// missing until its next periodic refresh.
    pub(super) fn refresh(&mut self, name: &str) {
        if let Some(cached) = self.cached.get_mut(name)
            && cached.refreshed.is_none_or(|at| at.elapsed() >= REFRESH_PAUSE)
        {
            cached.refreshed = Some(Instant::now());
            cached.topic.refresh(Duration::ZERO);
        }
    }

    pub(super) fn opened(&self) -> usize {
        self.opened
    }
}
