//! What the producers share: a bounded cache of topic handles, and a quick start.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::Result;
use super::native::{Client, Topic};

/// The size of `bytes` once a producer has compressed them with zstd.
pub fn compressed_bytes(bytes: &[u8]) -> usize {
    let mut compressed = vec![0; zstd_safe::compress_bound(bytes.len())];
    zstd_safe::compress(&mut compressed[..], bytes, zstd_safe::CLEVEL_DEFAULT)
        .unwrap_or(bytes.len())
}

const MAX_CACHED: usize = 1024;
const REFRESH_PAUSE: Duration = Duration::from_millis(250);

/// Requests metadata at short intervals, until it is dropped.
///
/// When a request for a producer id fails, as it does before a connection is up, librdkafka tries
/// again after a fixed 500 ms, or sooner if metadata arrives.
pub struct MetadataPoller {
    _stop: crossbeam_channel::Sender<()>,
}

impl MetadataPoller {
    pub(super) fn start(client: &Client, topic: Option<&Topic>) -> Self {
        let (client, topic) = (client.clone(), topic.cloned());
        let (stop, stopped) = crossbeam_channel::bounded(0);
        // Without the thread it is only slower.
        let _ = std::thread::Builder::new().name("kafka-metadata".into()).spawn(move || {
            for pause in [2, 3, 5, 10, 20, 20, 40, 50, 50, 100, 100].map(Duration::from_millis) {
                if stopped.recv_timeout(pause).is_err_and(|error| error.is_disconnected()) {
                    return;
                }
                let _ = client.metadata(topic.as_ref(), Duration::ZERO);
            }
        });
        Self { _stop: stop }
    }
}

#[derive(Default)]
pub(super) struct TopicCache {
    cached: HashMap<String, Cached>,
    /// Every topic that was ever opened, and whether it was to be compressed.
    opened: HashMap<String, bool>,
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
        let compressed = self.opened.get(name) == Some(&true);
        let topic = Topic::new(client, name, compressed.then_some(c"zstd"))?;
        if self.cached.len() >= MAX_CACHED {
            self.cached.clear();
        }
        let result = action(&topic);
        self.cached.insert(name.to_owned(), Cached { topic, refreshed: None });
        self.opened.insert(name.to_owned(), compressed);
        Ok(result)
    }

    /// Requests fresh metadata in the background: librdkafka remembers that a topic or partition
    /// was missing until its next periodic refresh.
    pub(super) fn refresh(&mut self, name: &str) {
        if let Some(cached) = self.cached.get_mut(name)
            && cached.refreshed.is_none_or(|at| at.elapsed() >= REFRESH_PAUSE)
        {
            cached.refreshed = Some(Instant::now());
            cached.topic.refresh();
        }
    }

    pub(super) fn any(&self) -> Option<&Topic> {
        self.cached.values().next().map(|cached| &cached.topic)
    }

    pub(super) fn opened(&self) -> usize {
        self.opened.len()
    }

    /// False if it is too late: librdkafka fixes a topic's codec when it is first opened.
    pub(super) fn compress(&mut self, name: &str) -> bool {
        *self.opened.entry(name.to_owned()).or_insert(true)
    }
}
