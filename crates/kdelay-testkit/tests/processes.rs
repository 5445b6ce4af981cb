//! The service runner, checked against a shell script in the place of kdelay.
#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use kdelay_testkit::{Service, eventually, scratch_dir, seconds};

const SCRIPT: &str = r#"#!/bin/sh
trap 'exit 7' TERM
mkdir -p "$9" && printf 12345 >> "$9/file"
echo "$GREETING $*"
while sleep 0.05; do :; done
"#;

/// Answers every request to `url` with one metric.
fn serve(url: &str) {
    let listener = TcpListener::bind(url.trim_start_matches("http://")).unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nup 1\n").unwrap();
        }
    });
}

#[test]
fn a_service_outlives_the_thread_that_started_it_and_can_be_steered() {
    let dir = scratch_dir();
    let script = dir.path().join("kdelay");
    std::fs::write(&script, SCRIPT).unwrap();
    std::fs::set_permissions(&script, std::fs::Permissions::from_mode(0o755)).unwrap();
    let builder = Service::builder(script, "brokers", "delay")
        .client_properties(&[("a", "b")])
        .env("GREETING", "hello");
    let mut service = std::thread::spawn(move || builder.spawn()).join().unwrap();
    let bytes_once_started = |service: &Service| {
        let greeting = "hello serve --brokers brokers --intake delay -X a=b --data-dir";
        eventually(seconds(30), "the greeting", || service.output().starts_with(greeting));
        service.data_dir_bytes()
    };
    assert_eq!(bytes_once_started(&service), 5);
    assert!(service.rss_bytes() > 0 && service.cpu_time() < seconds(30));

    assert!(!service.is_ready());
    serve(&service.url());
    assert_eq!(service.metrics().get("up", &[]), Some(1.0));

    let stat = format!("/proc/{}/stat", service.pid());
    service.freeze();
    eventually(seconds(30), "the freeze", || {
        std::fs::read_to_string(&stat).unwrap().contains(") T ")
    });
    service.thaw();
    assert_eq!(service.terminate(seconds(30)).code(), Some(7));

    service.restart();
    assert_eq!(bytes_once_started(&service), 10);
    service.restart_without_data();
    assert_eq!(bytes_once_started(&service), 5);
}
