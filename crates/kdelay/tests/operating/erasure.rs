//! `--erase-after`, by a search for the bytes.

use std::fs;
use std::path::Path;

use kdelay_testkit::{PATIENCE, eventually, wait_until_shared};

use crate::{PENDING, cancel, scenario};

fn has(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|it| it == text.as_bytes())
}

/// Files come and go meanwhile.
fn is_under(path: &Path, text: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| is_under(&entry.path(), text)),
        Err(_) => fs::read(path).is_ok_and(|bytes| has(&bytes, text)),
    }
}

#[test]
fn an_ended_payload_leaves_the_state_topic_and_every_data_directory() {
    let scene = scenario(2);
    let service = scene.service().args(["--erase-after", "10s", "--standby"]);
    let instances = [service.start(), service.start()];
    wait_until_shared(&instances, 2);
    instances[0].wait_for_log(&["segment.ms"]);
    let request = |id: &str| {
        scene
            .request(&scene.target, "300d")
            .header("delay-id", id)
            .value(format!("{id}@example.com"))
    };
    scene.producer.send_all(["ann", "bob"].map(|id| request(id).partition(0)));
    let places = |text: &str| {
        let log = scene.kafka.collect(&[&scene.topic("state")]);
        log.catch_up(PATIENCE);
        let in_log = log.records().iter().any(|it| has(it.value.as_deref().unwrap(), text));
        [in_log, is_under(instances[0].data_dir(), text), is_under(instances[1].data_dir(), text)]
    };
    eventually(PATIENCE, "it to be everywhere", || places("ann@example.com") == [true; 3]);

    scene.producer.send(cancel(&scene, &scene.target, "ann").partition(1));
    eventually(PATIENCE, "it to be erased", || places("ann@example.com") == [false; 3]);
    assert_eq!(places("bob@example.com"), [true; 3]);
    assert_eq!(instances.iter().map(|it| it.metric(PENDING)).sum::<u64>(), 1);
}
