//! Decides when a shard erases the payloads of the messages that have ended.
//!
//! The log is trimmed only from its start, and slot files only grow. So a round closes every slot,
//! and has a snapshot copy all that is pending to the log's end and into new files.
//!
//! Invariant: the state is in the frames, so a takeover neither delays a round nor repeats it.

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::Erasure;

use crate::clock::{Now, Steady};
use crate::config::{Config, millis};
use crate::store::Store;

/// When the next round begins. It has the other half of the time to finish.
pub(crate) fn begins_at(store: &Store, config: &Config, now: Now) -> Steady {
    let Some(limit) = config.erase_after.map(millis) else { return Steady::NEVER };
    // A writer that did not erase may have left anything.
    let Some(state) = store.erasure else { return Steady::AT_ONCE };
    let at = |since: UnixMillis| now.when(UnixMillis(since.0.saturating_add(limit / 2)));
    state.next_since.map_or(Steady::NEVER, at)
}

/// For the next frame, which may `end_messages`.
pub(crate) fn next(
    store: &Store,
    config: &Config,
    now: Now,
    ends_messages: bool,
) -> Option<Erasure> {
    config.erase_after?;
    let (state, ended) = (store.erasure.unwrap_or_default(), ends_messages.then_some(now.wall));
    if now.steady < begins_at(store, config, now) {
        let next_since = state.next_since.map(|since| since.min(now.wall)).or(ended);
        return Some(Erasure { next_since, ..state });
    }
    let since = oldest(store).unwrap_or(now.wall);
    Some(Erasure { below: store.log_end, since, next_since: ended })
}

/// When the message ended that has waited longest for its erasure.
fn oldest(store: &Store) -> Option<UnixMillis> {
    let state = store.erasure?;
    if store.header.trim_offset < state.below { Some(state.since) } else { state.next_since }
}

pub(crate) fn overdue_ms(store: &Store, config: &Config, now: Now) -> u64 {
    let waited = oldest(store).zip(config.erase_after);
    waited.map_or(0, |(since, limit)| now.past(since).saturating_sub(millis(limit)))
}
