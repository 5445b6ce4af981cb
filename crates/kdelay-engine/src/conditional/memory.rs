//! What stays of a message that has ended and asks to be remembered.

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::{Condition, Flags, Message, Meta, Options, Payload, Standing, Summary};

use super::LINGER_MS;
use super::member::condition_of;
use crate::clock::Now;
use crate::message::version_of;

/// A superseded series is remembered only for the requests from before its successor.
pub(crate) fn remembered<'a>(
    (partition, target): (i32, &str),
    message: &Message,
    payload: &Payload<'a>,
    now: Now,
) -> Option<(Message, Meta<'a>)> {
    let span = payload.meta.options.as_ref()?.remember_ms?;
    let until = UnixMillis(now.wall.0.saturating_add(span)).min(UnixMillis::MAX_DUE);
    let run = condition_of(version_of(partition, message), payload, target).run();
    let (memory, meta) = remembered_until(until, (run, target), message, &payload.meta);
    if !message.flags.has(Flags::SUPERSEDED) {
        return Some((memory, meta));
    }
    let (flags, due) = (memory.flags.with(Flags::SUPERSEDED, true), now.wall.0 + LINGER_MS);
    let meta = Meta { moved: payload.meta.moved, ..meta };
    Some((Message { flags, due: UnixMillis(due), ..memory }, meta))
}

/// A remembered id, for the message of this run.
pub(crate) fn remembered_until<'a>(
    until: UnixMillis,
    (run, target): (Summary, &str),
    message: &Message,
    &Meta { offset, timestamp, dialect, id, .. }: &Meta<'a>,
) -> (Message, Meta<'a>) {
    // Only a cancel that comes after the message's own request forgets it.
    let own =
        Summary { first: run.winner, is_confirmed: true, remembered_until: Some(until), ..run };
    let (standing, target) = (Standing::default(), target.to_owned());
    let condition = Some(Condition { own, merged: None, standing, target });
    let options = Some(Options { condition, ..Options::default() }.into());
    let meta = Meta { offset, timestamp, due: until, dialect, id, options, ..Meta::default() };
    // The cancel barrier vouches only for requests that are a second older than the due time.
    let due = UnixMillis(until.0 + LINGER_MS);
    (Message { due, flags: Flags::INTERNAL, ..*message }, meta)
}
