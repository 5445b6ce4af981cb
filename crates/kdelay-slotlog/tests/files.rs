//! The slot files on a real directory: a read gives the bytes that were inserted, or an error.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use kdelay_protocol::UnixMillis;
use kdelay_slotlog::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const SLOT: SlotId = SlotId(3);

fn disk(path: &Path) -> Arc<dyn Disk> {
    Arc::new(Directory::lock(path).unwrap().expect("nobody else holds it"))
}

fn buffering(buffer_bytes: usize) -> FileLimits {
    FileLimits { buffer_bytes, ..FileLimits::default() }
}

fn image() -> ShardImage {
    ShardImage {
        cluster: "cluster".into(),
        log_end: LogOffset(5),
        slots: vec![(SLOT, Window { start: 0, end: 1 })],
        ..ShardImage::default()
    }
}

fn payload(nth: usize, length: usize) -> Vec<u8> {
    (0..length).map(|at| (at * 31 + nth) as u8).collect()
}

/// Files one payload of each length, each with a change of its own.
fn fill(files: &mut SlotFiles, extents: &mut Vec<Extent>, lengths: &[usize]) {
    for &length in lengths {
        let (serial, payload_bytes) = (Serial(extents.len() as u64), length as u32);
        let message =
            Message { serial, due: UnixMillis(0), target: 0, flags: Flags::default(), name: None };
        let (entry, payload) =
            (IndexEntry { message, segment: 0, payload_bytes }, payload(extents.len(), length));
        files.apply(vec![SlotChange::Insert { slot: SLOT, entry, payload: payload.into() }]);
        let position =
            extents.last().map_or(0, |it| it.position + it.payload_bytes + PAYLOAD_OVERHEAD);
        extents.push(Extent { slot: SLOT, position, payload_bytes, serial });
    }
}

fn checkpointed(path: &Path, lengths: &[usize]) -> (SlotFiles, Vec<Extent>) {
    let (mut files, mut extents) =
        (SlotFiles::create(disk(path), buffering(100)).unwrap(), Vec::new());
    fill(&mut files, &mut extents, lengths);
    files.checkpoint(&image()).unwrap().run().unwrap();
    (files, extents)
}

fn names(path: &Path) -> Vec<String> {
    let entries = fs::read_dir(path).unwrap();
    let mut names: Vec<_> =
        entries.map(|it| it.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_payloads_are_read_in_any_order_from_disk_and_buffer(
        lengths in prop::collection::vec(prop_oneof![0..50_usize, 3_000..6_000_usize], 1..40),
        buffer_limit in 0..20_000_usize,
        picks: Vec<prop::sample::Index>,
    ) {
        let dir = tempfile::tempdir().unwrap();
        let (mut files, mut extents) = (SlotFiles::create(disk(dir.path()), buffering(buffer_limit)).unwrap(), Vec::new());
        fill(&mut files, &mut extents, &lengths);
        let picks: Vec<usize> = picks.iter().take(12).map(|pick| pick.index(lengths.len())).collect();
        let wanted: Vec<Extent> = picks.iter().map(|&nth| extents[nth]).collect();
        let expected: Vec<Vec<u8>> = picks.iter().map(|&nth| payload(nth, lengths[nth])).collect();
        prop_assert_eq!(files.read(&wanted).unwrap(), expected);
    }

    #[test]
    fn a_changed_or_shortened_file_is_noticed(file in 0..3_usize, at: prop::sample::Index, flip: u8) {
        let dir = tempfile::tempdir().unwrap();
        let (_, extents) = checkpointed(dir.path(), &[10, 0, 30]);
        let path = dir.path().join(&names(dir.path())[file]);
        let mut bytes = fs::read(&path).unwrap();
        // The payload file's preamble is there for people, and nothing depends on it.
        let at = 5 + at.index(bytes.len() - 5);
        if flip == 0 || flip > 200 { bytes.truncate(at) } else { bytes[at] ^= flip }
        fs::write(&path, bytes).unwrap();

        let used = SlotFiles::open(disk(dir.path()), buffering(100)).and_then(|opened| {
            let (files, _) = opened.expect("there is a checkpoint");
            files.index(SLOT).and_then(|_| files.read(&extents))
        });
        prop_assert!(used.is_err());
    }
}

#[test]
fn a_restart_finds_what_the_checkpoint_names_and_nothing_later() {
    let dir = tempfile::tempdir().unwrap();
    let (mut files, mut extents) = checkpointed(dir.path(), &[10, 20]);
    files.apply(vec![SlotChange::Remove { slot: SLOT, ordinal: 0 }]);
    files.checkpoint(&image()).unwrap().run().unwrap();
    fill(&mut files, &mut extents, &[500]);
    files.apply(vec![SlotChange::Remove { slot: SLOT, ordinal: 1 }]);
    files.flush().unwrap();
    drop(files);
    fs::write(dir.path().join("0000000009.payloads"), "from after the checkpoint").unwrap();

    let (mut files, found) = SlotFiles::open(disk(dir.path()), buffering(0)).unwrap().unwrap();
    assert_eq!(found, image());
    let pending: Vec<bool> = files.index(SLOT).unwrap().iter().map(|it| it.1).collect();
    assert_eq!(pending, [false, true]);
    assert_eq!(names(dir.path()), ["0000000003.index", "0000000003.payloads", "checkpoint"]);
    extents.pop();
    fill(&mut files, &mut extents, &[7]);
    assert_eq!(files.read(&extents[1..]).unwrap(), [payload(1, 20), payload(2, 7)]);
}

#[test]
fn a_dropped_slots_files_stay_until_a_checkpoint_no_longer_names_them() {
    let dir = tempfile::tempdir().unwrap();
    let (mut files, _) = checkpointed(dir.path(), &[10]);
    files.apply(vec![SlotChange::Drop { slot: SLOT }]);
    let job = files.checkpoint(&ShardImage { slots: Vec::new(), ..image() }).unwrap();
    assert_eq!(names(dir.path()).len(), 3);
    job.run().unwrap();
    assert_eq!(names(dir.path()), ["checkpoint"]);
}

#[test]
fn payloads_that_the_disk_refuses_can_still_be_read_and_are_written_later() {
    let dir = tempfile::tempdir().unwrap();
    let (mut files, mut extents) =
        (SlotFiles::create(disk(dir.path()), buffering(0)).unwrap(), Vec::new());
    let obstacle = dir.path().join("0000000003.payloads");
    fs::create_dir(&obstacle).unwrap();
    fill(&mut files, &mut extents, &[10, 20]);
    assert!(files.failure().is_some());
    assert_eq!(files.read(&extents).unwrap(), [payload(0, 10), payload(1, 20)]);

    fs::remove_dir(&obstacle).unwrap();
    files.flush().unwrap();
    assert_eq!(files.failure(), None);
    assert_eq!(files.read(&extents).unwrap(), [payload(0, 10), payload(1, 20)]);
}

#[test]
fn a_directory_has_one_user_at_a_time() {
    let dir = tempfile::tempdir().unwrap();
    let first = disk(dir.path());
    assert!(Directory::lock(dir.path()).unwrap().is_none());
    drop(first);
    assert!(Directory::lock(dir.path()).unwrap().is_some());
}
