//! Signing in with a token that another program keeps in a file.

use std::fs;
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;

use kdelay_testkit::{PATIENCE, scratch_dir, seconds};

use crate::assert_no_secret;
use crate::tokens::{JWT_HEADER, bearer_service, jwt, outlives_its_credentials, refused};

fn replace(path: &Path, token: &str) {
    fs::write(path.with_extension("new"), format!("{token}\n")).unwrap();
    fs::rename(path.with_extension("new"), path).unwrap();
}

#[test]
fn a_token_file_is_read_again_for_idle_and_busy_clients() {
    let ((scene, builder), dir) = (bearer_service(), scratch_dir());
    let path = dir.path().join("token");
    replace(&path, &jwt(8));
    let builder = builder.env("KDELAY_OAUTH_TOKEN_FILE", path.to_str().unwrap());
    thread::scope(|scope| {
        let (_running, stopped) = channel::<()>();
        scope.spawn(move || {
            while stopped.recv_timeout(seconds(3)) == Err(RecvTimeoutError::Timeout) {
                replace(&path, &jwt(8));
            }
        });
        let service = builder.clone().args(["--log-level", "debug"]).start();
        outlives_its_credentials(&scene, &service, 8);
        assert_no_secret(&service, JWT_HEADER);
        assert_eq!(builder.doctor().0, Some(0));
    });
}

#[test]
fn a_token_that_lapses_is_reported_and_delivery_resumes_with_the_next() {
    let ((scene, builder), dir) = (bearer_service(), scratch_dir());
    let path = dir.path().join("token");
    replace(&path, &jwt(10));
    let mut service = builder.args(["--oauth-token-file", path.to_str().unwrap()]).start();
    scene.producer.send(scene.request(&scene.target, "12s").value("before"));
    service.wait_for_log(&["WARN", path.to_str().unwrap(), "expired"]);
    scene.producer.send(scene.request(&scene.target, "12s").value("during"));
    service.wait_until_unready("");

    replace(&path, &jwt(600));
    scene.deliveries().expect_values(&["before", "during"]);
    service.wait_until_ready(PATIENCE);
}

#[test]
fn a_token_file_that_cannot_sign_in_is_refused_with_the_cause() {
    let ((_scene, builder), dir) = (bearer_service(), scratch_dir());
    let (path, name) = (dir.path().join("token"), dir.path().join("token").display().to_string());
    let builder = builder.args(["--oauth-token-file", &name]);
    refused(&builder, &[&name, "No such file"]);
    replace(&path, &jwt(-60));
    refused(&builder, &[&name, "expired"]);
    replace(&path, "opaque.and.unknown");
    let output = refused(&builder, &["uthentication", "check the credentials"]);
    assert!(!output.contains("opaque.and"));

    replace(&path, &jwt(600));
    let extension = [("sasl.oauthbearer.extensions", "identityPoolId=a,logicalCluster=other")];
    refused(&builder.clone().client_properties(&extension), &["logicalCluster"]);
    refused(&builder.args(["--auth", "aws-msk-iam"]), &["not both"]);
}
