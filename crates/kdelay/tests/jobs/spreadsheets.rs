//! Reminders are loaded from a spreadsheet, and loading it again repeats none.

use std::collections::BTreeSet;

use kdelay_testkit::scratch_dir;

use crate::{PENDING, command, scenario, sorted_values};

#[test]
fn a_spreadsheet_is_loaded_twice_and_each_row_is_delivered_once() {
    let (scene, dir) = (scenario(3), scratch_dir());
    let service = scene.service().start();
    let file = dir.path().join("reminders.csv");
    let load = |keys: [&str; 3]| {
        let [first, second, third] = keys;
        let table = format!(
            "\u{feff}ID;Until;Key;Value\r\n\
             r-1;2020-01-05 09:00;{first};Grüße, Ann\r\n;;;\r\n\
             r-2;2020-01-06 09:00;{second};Bob\r\n\
             r-3;2020-01-07 09:00;{third};Cy\r\n"
        );
        std::fs::write(&file, table).unwrap();
        let flags = "send --zone Europe/Berlin --tag january --if-pending keep --remember 30d";
        let kafka = ["--brokers", &scene.kafka.bootstrap(), "--intake", &scene.intake];
        let rest = ["--target", &scene.target, "--file", file.to_str().unwrap()];
        command(&[&Vec::from_iter(flags.split(' '))[..], &kafka, &rest].concat())
    };
    let summary = load(["a", "b", "c"]);
    assert!(summary.starts_with("sent 3 of 3\nfirst due 2020-01-05T08:00:00.000Z"), "{summary}");
    let deliveries = scene.deliveries().exactly(3);
    assert_eq!(sorted_values(&deliveries), ["Bob", "Cy", "Grüße, Ann"]);
    let partitions =
        deliveries.iter().map(|it| it.header("delayed-source").unwrap().split('/').nth(1));
    assert!(BTreeSet::from_iter(partitions).len() > 1, "the keys all share a partition");

    load(["b", "c", "a"]);
    service.wait_for_metric("kdelay_dropped_total", 3);
    service.wait_for_metric(PENDING, 0);
    scene.deliveries().exactly(3);
}

#[test]
fn of_two_rows_with_one_id_the_later_wins_whatever_their_keys() {
    let (scene, dir) = (scenario(3), scratch_dir());
    let _service = scene.service().start();
    let file = dir.path().join("reminders.csv");
    let rows = (0..30).map(|nth| format!("r-{nth},a{nth},wrong\nr-{nth},b{nth},corrected\n"));
    std::fs::write(&file, format!("id,key,value\n{}", String::from_iter(rows))).unwrap();
    let kafka = ["--brokers", &scene.kafka.bootstrap(), "--intake", &scene.intake];
    let rest = ["--target", &scene.target, "--file", file.to_str().unwrap()];
    command(&[&["send", "--for", "2s"][..], &kafka, &rest].concat());
    assert_eq!(sorted_values(&scene.deliveries().exactly(30)), ["corrected"; 30]);
}
