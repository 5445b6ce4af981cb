//! The cold index on a real directory, against a sorted map of the same messages.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fs, io};

use bytes::Bytes;
use kdelay_protocol::UnixMillis;
use kdelay_slotlog::*;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

const TARGETS: u32 = 3;

/// A due time, a target, and whether it is named.
type Drawn = (u64, u32, bool);

#[derive(Clone, Debug)]
enum Step {
    Evict(Vec<Drawn>),
    Remove(Vec<Index>),
    Merge(u8),
    Checkpoint,
    Restart,
}

fn drawn() -> impl Strategy<Value = Vec<Drawn>> {
    prop::collection::vec((0..200_u64, 0..TARGETS, any::<bool>()), 1..60)
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => drawn().prop_map(Step::Evict),
        4 => prop::collection::vec(any::<Index>(), 1..80).prop_map(Step::Remove),
        6 => (1..8_u8).prop_map(Step::Merge),
        1 => Just(Step::Checkpoint),
        1 => Just(Step::Restart),
    ]
}

fn name(serial: Serial) -> NameHash {
    NameHash(
        (u128::from(serial.0 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835))
            .to_le_bytes(),
    )
}

fn disk(path: &Path) -> Arc<dyn Disk> {
    Arc::new(Directory::lock(path).unwrap().unwrap())
}

#[derive(Clone, Default)]
struct Model {
    pending: BTreeMap<DueKey, ColdEntry>,
    /// Of every message that there ever was.
    keys: Vec<DueKey>,
}

impl Model {
    fn evict(&mut self, files: &mut SlotFiles, drawn: &[Drawn]) {
        let (slot, mut entries) = (SlotId(self.keys.len() as u32), Vec::new());
        for (ordinal, &(due, target, is_named)) in (0..).zip(drawn) {
            let (serial, due) = (Serial(self.keys.len() as u64), UnixMillis(due));
            let name = is_named.then(|| Name { hash: name(serial), scheduled_at: due });
            let message = Message { serial, due, target, flags: Flags::default(), name };
            let entry = IndexEntry { message, segment: 0, payload_bytes: 0 };
            files.apply(vec![SlotChange::Insert { slot, entry, payload: Bytes::new() }]);
            let cold = ColdEntry { entry, slot, ordinal, position: ordinal * PAYLOAD_OVERHEAD };
            self.keys.push(cold.key());
            self.pending.insert(cold.key(), cold);
            entries.push(cold);
        }
        files.apply(vec![SlotChange::Evict(entries)]);
    }

    /// Whether every kind of read gives the right answer.
    fn agrees_with(&self, files: &SlotFiles, from: u64) -> Result<bool, CacheError> {
        let sorted = |answer| {
            let (ColdAnswer::Names(mut found) | ColdAnswer::Keys(mut found)) = answer else {
                panic!()
            };
            found.sort_by_key(ColdEntry::key);
            found
        };
        let (all, names) =
            (self.pending.values().copied(), self.keys.iter().map(|it| name(it.serial)));
        let named = all.clone().filter(|it| it.entry.message.name.is_some());
        let mut agrees = named.eq(sorted(files.read_cold(ColdRead::Names(names.collect()))?));
        agrees &= all.clone().eq(sorted(files.read_cold(ColdRead::Keys(self.keys.clone()))?));
        for target in (0..TARGETS).map(Some).chain([None]) {
            let own =
                all.clone().filter(|it| target.is_none_or(|only| only == it.entry.message.target));
            let before = [0, from, from + 40, 500].map(UnixMillis);
            let counts = before.map(|at| own.clone().filter(|it| it.key().due < at).count() as u64);
            let found = files.read_cold(ColdRead::Counts {
                target,
                except: None,
                before: before.into(),
            })?;
            agrees &= matches!(found, ColdAnswer::Counts(found) if found == counts);

            for (first, end, limit) in [(from, from + 40, 9), (0, 500, usize::MAX)] {
                let keys = DueKey::first_at(UnixMillis(first))..DueKey::first_at(UnixMillis(end));
                let later = Vec::from_iter(own.clone().filter(|it| it.key() >= keys.start));
                let count = later.partition_point(|it| it.key() < keys.end).min(limit);
                let next = later.get(count).map_or(DueKey::MAX, ColdEntry::key);
                let expected = [Scanned { entries: later[..count].into(), next }];
                let found = files.read_cold(ColdRead::Scans(vec![Scan { target, keys, limit }]))?;
                agrees &= matches!(found, ColdAnswer::Scans(found) if found == expected);
            }
        }
        Ok(agrees)
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn reads_are_exact_through_removals_merges_and_restarts(
        steps in prop::collection::vec((step(), 0..200_u64), 1..60),
        block_rows in 1..6_u32,
    ) {
        let (dir, limits) = (tempfile::tempdir().unwrap(), FileLimits { block_rows, ..Default::default() });
        let mut files = SlotFiles::create(disk(dir.path()), limits).unwrap();
        let (mut model, mut saved) = (Model::default(), Model::default());
        files.checkpoint(&ShardImage::default()).unwrap().run().unwrap();
        for (step, from) in steps {
            match step {
                Step::Evict(drawn) => model.evict(&mut files, &drawn),
                Step::Remove(picks) => for pick in picks.iter().filter(|_| !model.keys.is_empty()) {
                    let removed = model.pending.remove(pick.get(&model.keys));
                    files.apply(removed.map(SlotChange::RemoveCold).into_iter().collect());
                },
                Step::Merge(times) => (0..times).for_each(|_| _ = files.merge().unwrap()),
                Step::Checkpoint => {
                    files.checkpoint(&ShardImage::default()).unwrap().run().unwrap();
                    saved = model.clone();
                }
                Step::Restart => {
                    drop(files);
                    files = SlotFiles::open(disk(dir.path()), limits).unwrap().unwrap().0;
                    model = saved.clone();
                }
            }
            prop_assert!(model.agrees_with(&files, from).unwrap());
        }
    }

    #[test]
    fn portions_of_a_slot_leave_out_what_was_removed_in_between(
        drawn in drawn(),
        steps in prop::collection::vec((any::<Index>(), any::<Option<Index>>(), 1..6_usize), 1..40),
    ) {
        let dir = tempfile::tempdir().unwrap();
        let mut files = SlotFiles::create(disk(dir.path()), FileLimits::default()).unwrap();
        let (slot, mut pending, mut from) = (SlotId(0), BTreeMap::new(), 0);
        for (ordinal, (due, target, _)) in (0..).zip(drawn.iter().copied()) {
            let (serial, due) = (Serial(ordinal.into()), UnixMillis(due));
            let message = Message { serial, due, target, flags: Flags::default(), name: None };
            let entry = IndexEntry { message, segment: 0, payload_bytes: 1 };
            files.apply(vec![SlotChange::Insert { slot, entry, payload: "x".into() }]);
            pending.insert(ordinal, ColdEntry { entry, slot, ordinal, position: ordinal * (1 + PAYLOAD_OVERHEAD) });
        }
        for (removed, jump, bytes) in steps {
            let ordinal = removed.index(drawn.len()) as u32;
            files.apply(Vec::from_iter(pending.remove(&ordinal).map(|_| SlotChange::Remove { slot, ordinal })));
            if bytes % 2 == 0 {
                files.flush().unwrap();
            }
            from = jump.map_or(from, |it| it.index(drawn.len()) as u32);
            let read = files.read_cold(ColdRead::Slot { slot, from, only: EntryFilter::ANY, bytes });
            let ColdAnswer::Slot(portion, next) = read.unwrap() else { panic!("it is a portion") };
            let mut expected = pending.range(from..).map(|it| *it.1);
            prop_assert_eq!(portion, Vec::from_iter(expected.by_ref().take(bytes)));
            prop_assert_eq!(next, expected.next().map_or(drawn.len() as u32, |it| it.ordinal));
            from = next;
        }
    }

    #[test]
    fn a_changed_run_gives_an_error_and_never_a_wrong_answer(drawn in drawn(), at: Index, flip in 1..=255_u8) {
        let (dir, limits) = (tempfile::tempdir().unwrap(), FileLimits { block_rows: 4, ..Default::default() });
        let (mut files, mut model) = (SlotFiles::create(disk(dir.path()), limits).unwrap(), Model::default());
        model.evict(&mut files, &drawn);
        files.checkpoint(&ShardImage::default()).unwrap().run().unwrap();
        drop(files);
        let mut paths = fs::read_dir(dir.path()).unwrap().map(|it| it.unwrap().path());
        let run = paths.find(|it| it.extension().is_some_and(|it| it == "run")).unwrap();
        let mut bytes = fs::read(&run).unwrap();
        *at.get_mut(&mut bytes) ^= flip;
        fs::write(&run, bytes).unwrap();

        let opened = SlotFiles::open(disk(dir.path()), limits);
        prop_assert!(opened.and_then(|it| model.agrees_with(&it.unwrap().0, 50)).is_err());
    }
}

/// Counts the bytes that are read.
struct Metered(Arc<dyn Disk>, AtomicU64);

impl Disk for Metered {
    fn read(&self, name: &str, ranges: &[Range<u64>], out: &mut Vec<u8>) -> io::Result<()> {
        self.1.fetch_add(ranges.iter().map(|it| it.end - it.start).sum(), Relaxed);
        self.0.read(name, ranges, out)
    }
    fn write(&self, name: &str, at: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write(name, at, bytes)
    }
    fn truncate(&self, name: &str, length: u64) -> io::Result<()> {
        self.0.truncate(name, length)
    }
    fn sync(&self, name: &str) -> io::Result<()> {
        self.0.sync(name)
    }
    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        self.0.rename(from, to)
    }
    fn remove(&self, name: &str) -> io::Result<()> {
        self.0.remove(name)
    }
    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        self.0.list()
    }
}

#[test]
fn a_scan_does_not_read_through_a_long_stretch_of_removed_messages() {
    let dir = tempfile::tempdir().unwrap();
    let disk = Arc::new(Metered(disk(dir.path()), 0.into()));
    let limits = FileLimits { block_rows: 16, ..Default::default() };
    let (mut files, mut model) =
        (SlotFiles::create(disk.clone(), limits).unwrap(), Model::default());
    for _ in 0..4 {
        model.evict(&mut files, &Vec::from_iter((0..12_000).map(|n| (n / 60, 0, false))));
    }
    let removed = model.pending.extract_if(.., |key, _| key.due.0 < 190 && key.serial.0 != 70);
    files.apply(removed.map(|(_, cold)| SlotChange::RemoveCold(cold)).collect());
    let scan = Scan { target: None, keys: model.keys[0]..DueKey::MAX, limit: 10 };
    files.read_cold(ColdRead::Scans(vec![scan])).unwrap();
    let (read, all) = (disk.1.load(Relaxed), 2 * 48_000 * 43);
    assert!(read < all / 5, "{read} of {all} bytes were read");
    assert!(model.agrees_with(&files, 20).unwrap());
}

#[test]
fn a_merge_waits_for_room_on_the_disk() {
    let dir = tempfile::tempdir().unwrap();
    let mut files = SlotFiles::create(disk(dir.path()), FileLimits::default()).unwrap();
    let mut model = Model::default();
    (0..6).for_each(|due| model.evict(&mut files, &[(due, 0, true); 10]));
    for (spare_bytes, merges) in [(6 * 10 * 3 * 67, false), (20_000, true)] {
        files.spare_bytes = spare_bytes;
        assert_eq!(files.merge().unwrap(), merges);
    }
}
