//! Counts the clients that kdelay has abandoned, and whose threads and sockets are still there.
//!
//! Closing a client can hang in librdkafka, and so can a transactional call. Invariant: no new
//! client is made while too many hang, so they cannot use up the process's descriptors.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Longer than a name lookup, which holds up a client's end too.
const HUNG_AFTER: Duration = Duration::from_secs(60);
const MOST_HUNG: usize = 16;

/// When each was abandoned.
static ABANDONED: Mutex<Vec<Instant>> = Mutex::new(Vec::new());

/// Counts one client until it is dropped.
pub(super) struct AbandonedClient(Instant);

impl AbandonedClient {
    pub(super) fn new() -> Self {
        Self(*ABANDONED.lock().push_mut(Instant::now()))
    }
}

impl Drop for AbandonedClient {
    fn drop(&mut self) {
        let mut all = ABANDONED.lock();
        if let Some(index) = all.iter().position(|&since| since == self.0) {
            all.swap_remove(index);
        }
    }
}

/// Why no Kafka client can be made or replaced until the process is restarted, if that is so.
pub fn needs_restart() -> Option<String> {
    too_many(&ABANDONED.lock(), Instant::now())
}

fn too_many(abandoned: &[Instant], now: Instant) -> Option<String> {
    let hung = abandoned.iter().filter(|&&since| now >= since + HUNG_AFTER).count();
    (hung >= MOST_HUNG).then(|| {
        format!("{hung} Kafka clients hang in librdkafka, so no more are made; restart kdelay")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_clients_that_hang_count_against_the_limit() {
        let now = Instant::now();
        assert_eq!(too_many(&[now; MOST_HUNG], now + HUNG_AFTER / 2), None);
        assert!(too_many(&[now; MOST_HUNG], now + HUNG_AFTER).unwrap().contains("restart"));
        assert_eq!(too_many(&[now; MOST_HUNG - 1], now + HUNG_AFTER), None);
    }

    #[test]
    fn a_client_counts_until_it_has_closed() {
        let client = AbandonedClient::new();
        let since = client.0;
        assert!(ABANDONED.lock().contains(&since));
        drop(client);
        assert!(!ABANDONED.lock().contains(&since));
    }
}
