//! HTTPS for the commands and between instances, and its renewal.

use std::fs;
use std::path::Path;
use std::process::Command;

use kdelay_testkit::{PATIENCE, eventually, scratch_dir};

use crate::cli_support::{Run, kdelay};
use crate::scenario;

/// An authority `NAME.ca`, and from it `NAME.crt` and `NAME.key`, in the old RSA form.
fn issue(dir: &Path, name: &str) {
    for line in [
        format!(
            "req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.ca-key -out {name}.ca"
        ),
        format!("genrsa -traditional -out {name}.key 2048"),
        format!(
            "req -x509 -key {name}.key -CA {name}.ca -CAkey {name}.ca-key -subj /CN=kdelay -out {name}.crt \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
        ),
    ] {
        Command::new("openssl").args(line.split_whitespace()).current_dir(dir).run().exits(0);
    }
}

#[test]
fn instances_and_commands_speak_https_and_follow_a_renewal() {
    let (scene, dir) = (scenario(2), scratch_dir());
    let path = |name: &str| dir.path().join(name).display().to_string();
    let install = |name: &str, kinds: &[&str]| {
        kinds.iter().for_each(|it| {
            _ = fs::copy(path(&format!("{name}.{it}")), path(&format!("live.{it}"))).unwrap()
        });
    };
    ["first", "second"].into_iter().for_each(|name| issue(dir.path(), name));
    install("first", &["crt", "key", "ca"]);
    let flags = [("cert", "crt"), ("key", "key"), ("ca", "ca")]
        .map(|(flag, it)| format!("--tls-{flag}={}", path(&format!("live.{it}"))));
    let service = scene.service().args(flags);
    let instances = [service.spawn(), service.spawn()];
    let (plain, url) = (instances[0].url(), instances[0].url().replace("http:", "https:"));
    let stats = |ca: &str| kdelay(&format!("stats --json --url {url} --tls-ca {}", path(ca))).run();
    let both_answer = |ca: &str| {
        let stats = stats(ca);
        stats.code == Some(0) && stats.out.matches(r#""state":"ready""#).count() == 2
    };
    eventually(2 * PATIENCE, "both to answer", || both_answer("first.ca"));
    stats("second.ca").exits(1).says("give --tls-ca");
    kdelay(&format!("stats --url {url}")).run().exits(1).says("give --tls-ca");
    kdelay(&format!("stats --url {plain}")).run().exits(1).says("begin the URL with https://");

    install("second", &["crt"]);
    instances[0].wait_for_log(&["keeping the old certificates", "--tls-key is not the key"]);
    assert!(both_answer("first.ca"));
    install("second", &["key", "ca"]);
    eventually(PATIENCE, "the renewal", || both_answer("second.ca"));
    stats("first.ca").exits(1);
}
