//! What each released format stored still opens, whole. The files never change; a new format
//! gets a new directory.
//!
//! `v1` was written by the running service. `state-log` is partition 0 of `delay.state`, as kcat
//! prints it with `-f '%o %S %k%s'`. `data-dir` is that shard's cache, copied before the last three
//! requests. In all: ten messages, of which one was delivered, two were cancelled, one was moved,
//! two are series, and one is for a paused target.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use kdelay_engine::*;
use kdelay_protocol::{Record, Rules, UnixMillis, parse_instant};
use kdelay_slotlog::{Directory, Disk, IdsOffset, IntakeOffset, LogOffset, SlotFiles};

const WRITTEN_AT: UnixMillis = UnixMillis(1_798_208_400_000);
const INTAKE_END: IntakeOffset = IntakeOffset(13);

const DELIVERIES: [&str; 8] = [
    "2030-01-01T00:00:00.000Z orders k1 plain own=1 own=2 delay/0/0@1798208377133",
    "2030-01-02T00:00:00.000Z orders k2 null delay/0/1@1798208377174",
    "2030-01-03T00:00:00.000Z orders k3 named delay/0/2@1798208377222 kept",
    "2030-01-05T00:00:00.000Z loans k6 moved delay/0/5@1798208377422 moved",
    "2030-02-01T01:00:00.000Z loans k7 cron delay/0/6@1798208377508#1 nightly",
    "2030-02-02T01:00:00.000Z loans k7 cron delay/0/6@1798208377508#2 nightly",
    "2030-03-01T00:00:00.000Z loans k9 every delay/0/12@1798208391017#1 hourly",
    "2030-03-01T01:00:00.000Z loans k9 every delay/0/12@1798208391017#2 hourly",
];

fn golden(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/v1").join(name)
}

/// Offset, key and value of each record.
fn state_log() -> Vec<(LogOffset, Vec<u8>, Vec<u8>)> {
    let (bytes, mut records) = (fs::read(golden("state-log")).unwrap(), Vec::new());
    let mut rest = &bytes[..];
    while let [offset, length, body] = rest.splitn(3, |&byte| byte == b' ').collect::<Vec<_>>()[..]
    {
        let number = |digits| str::from_utf8(digits).unwrap().parse::<u64>().unwrap();
        let (record, after) = body.split_at(8 + number(length) as usize);
        records.push((LogOffset(number(offset)), record[..8].to_vec(), record[8..].to_vec()));
        rest = after;
    }
    records
}

struct Opened {
    engine: Engine,
    files: SlotFiles,
    _dir: tempfile::TempDir,
}

fn open(with_cache: bool) -> Opened {
    let (dir, log, tuning) = (tempfile::tempdir().unwrap(), state_log(), Tuning::default());
    let disk: Arc<dyn Disk> = Arc::new(Directory::lock(dir.path()).unwrap().unwrap());
    let log_end = LogOffset(log.last().unwrap().0.0 + 1);
    let bounds = PartitionBounds {
        log_end,
        intake_end: INTAKE_END,
        ids_end: IdsOffset(99),
        ..PartitionBounds::default()
    };
    let (mut files, mut replay) = if with_cache {
        for file in fs::read_dir(golden("data-dir")).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), dir.path().join(file.file_name())).unwrap();
        }
        let (files, image) = SlotFiles::open(disk, Default::default()).unwrap().unwrap();
        let replay = Replay::resume(tuning, bounds, &image, |slot| files.index(slot)).unwrap();
        assert!((LogOffset(1)..log_end).contains(&replay.start()));
        (files, replay)
    } else {
        (SlotFiles::create(disk, Default::default()).unwrap(), Replay::new(tuning, bounds))
    };
    let start = replay.start();
    for (offset, key, value) in log.iter().filter(|record| record.0 >= start) {
        let record = (*offset, Some(&key[..]), Some(&value[..]));
        replay.record(record, WRITTEN_AT, |read| files.read_cold(read)).unwrap();
        files.apply(replay.take_changes());
    }
    let config = Config {
        delivery: Default::default(),
        intake: "delay".into(),
        rules: Rules::default(),
        events: Events::Off,
        target_grace: Duration::MAX,
        relay_wait: Duration::ZERO,
        max_pending: None,
        overdue_limit: None,
        erase_after: None,
        partitioner: Default::default(),
        compressed_bytes: <[u8]>::len,
        max_request_bytes: 1 << 20,
        log_append_time: true,
        tuning,
    };
    let mut engine = Engine::new(config, Arc::default(), 1);
    engine.set_time(WRITTEN_AT);
    engine.adopt(0, replay.finish(0).unwrap());
    Opened { engine, files, _dir: dir }
}

fn describe(record: Outgoing<'_>) -> String {
    let text = |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or(b"null").to_vec()).unwrap();
    let Destination::Target { topic, .. } = record.destination() else { panic!("a dead letter") };
    let mut words = vec![topic.to_string(), text(record.key()), text(record.value())];
    for (name, value) in record.headers() {
        match name {
            b"delayed-due" => {
                words.insert(0, UnixMillis(text(value).parse().unwrap()).to_rfc3339())
            }
            b"delayed-source" | b"delayed-id" => words.push(text(value)),
            _ => words.push(format!("{}={}", text(Some(name)), text(value))),
        }
    }
    words.join(" ")
}

impl Opened {
    /// Lets every due time pass, with a Kafka that agrees to everything.
    fn deliveries(&mut self) -> Vec<String> {
        let (Self { engine, files, .. }, mut delivered) = (self, Vec::new());
        let later = parse_instant("2031-01-01T00:00:00Z", None).unwrap();
        let metadata = TopicMetadata::Present {
            writable: vec![true],
            max_bytes: None,
            sizes_are_exact: true,
            compacted: false,
        };
        for tick in 0..200 {
            engine.set_time(UnixMillis(later.0 + tick * 100));
            engine.step();
            if let Some(batch) = engine.seal() {
                delivered.extend(batch.records().map(describe));
                let end = engine.log_end(0).unwrap();
                engine.committed(batch, vec![(end..LogOffset(end.0 + 1), 100)]);
            }
            for command in engine.take_commands() {
                match command {
                    Command::Disk(_, DiskOp::Apply(changes)) => files.apply(changes),
                    Command::Disk(id, DiskOp::Read(at)) => {
                        engine.payloads_read(id, files.read(&at).unwrap())
                    }
                    Command::FetchEndOffsets(_) => {
                        engine.end_offsets_fetched(vec![Some(INTAKE_END)])
                    }
                    Command::GroupBarrier(_) => {
                        engine.group_barrier_ended(GroupBarrierResult::Done(IdsOffset(0)))
                    }
                    Command::DescribeTargets(all) => {
                        engine.targets_described(vec![Some(metadata.clone()); all.len()])
                    }
                    _ => {}
                }
            }
        }
        delivered.sort();
        delivered
    }
}

#[test]
fn format_1_delivers_all_that_was_pending_with_its_cache_and_without() {
    for with_cache in [true, false] {
        let mut opened = open(with_cache);
        assert_eq!(opened.engine.shard_status()[0].intake_position, INTAKE_END);
        assert_eq!(opened.deliveries(), DELIVERIES);
        let left = opened.engine.target_status();
        let left: Vec<_> = left.iter().map(|it| (&*it.target, it.pending, it.paused)).collect();
        assert_eq!(left, [("held", 1, true)]);
    }
}

#[test]
fn a_message_in_format_1_is_still_cancelled_by_its_id() {
    let mut opened = open(true);
    let headers = [("delay-target", "orders"), ("delay-op", "cancel"), ("delay-id", "kept")];
    let headers = headers.map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
    opened.engine.accept_request(
        0,
        INTAKE_END,
        Some(WRITTEN_AT),
        Record { headers: &headers, ..Record::default() },
    );
    let expected: Vec<_> = DELIVERIES.into_iter().filter(|it| !it.ends_with("kept")).collect();
    assert_eq!(opened.deliveries(), expected);
}
