//! What the tests on the embedded broker and on real Kafka share.

mod openssl;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use kdelay_kafka::client::*;
use kdelay_node::{Member as _, Reader as _};
use kdelay_protocol::Record;
use kdelay_testkit::{eventually, eventually_some};

pub(crate) const WAIT: Duration = Duration::from_secs(30);

pub(crate) fn valued(value: &[u8]) -> Record<'_> {
    Record { key: None, value: Some(value), headers: &[] }
}

pub(crate) fn reader(connection: &Connection, topic: &str, isolation: Isolation) -> Reader {
    let fetch_wait = Duration::from_millis(20);
    let options = ReaderOptions {
        isolation,
        fetch_wait,
        queue_kbytes: 64,
        ..ReaderOptions::new(topic, "reader")
    };
    Reader::new(connection, options, Arc::new(|| ())).unwrap()
}

/// The offsets of partition 0's records, drained on news alone until the position is `end`.
pub(crate) fn read_to(reader: &mut Reader, end: u64) -> Vec<u64> {
    let mut offsets = Vec::new();
    eventually(WAIT, "the position to reach the end", || {
        let each = |fetched: Fetched<'_>| {
            offsets.push(fetched.offset);
            ControlFlow::Continue(())
        };
        reader.has_news(0) && reader.drain(0, 100_000, each).unwrap().position == end
    });
    offsets
}

pub(crate) fn member(
    connection: &Connection,
    topic: &str,
    id: &str,
    protocol: GroupProtocol,
) -> Member {
    let options = MemberOptions {
        group: topic.into(),
        topic: topic.into(),
        instance_id: id.into(),
        protocol,
        // Longer than any wait, so that no test passes by a session's end.
        session_timeout: 4 * WAIT,
    };
    Member::join(connection, options, Arc::new(|| ())).unwrap()
}

pub(crate) fn next_change(member: &mut Member) -> Rebalance {
    eventually_some(WAIT, "a change of partitions", || member.poll().unwrap())
}
