//! The Spring Boot application: its own test, which uses `kdelay advance`, and its demo.

use std::env;
use std::path::Path;
use std::process::Command;

use kdelay_testkit::{PATIENCE, Process, eventually, lock_maven, scratch_dir, seconds};

use crate::cli_support::BINARY;
use crate::stage::Stage;
use crate::tools::{example, java};

/// One test, since the build takes longer than the rest.
#[test]
fn spring_gets_a_30_day_reminder_and_its_demo_runs_on_kafka_and_dev() {
    let project = scratch_dir();
    let sources = [example("spring/pom.xml"), example("spring/src")];
    assert!(
        Command::new("cp").arg("-R").args(sources).arg(project.path()).status().unwrap().success()
    );
    assert!(package(project.path()).contains("Tests run: 1, Failures: 0, Errors: 0, Skipped: 0"));

    for stage in [Stage::kafka, Stage::dev] {
        demo(&project.path().join("target/library-0.jar"), &stage());
    }
}

fn package(project: &Path) -> String {
    let with_kdelay = Path::new(BINARY).parent().unwrap().display();
    let mut maven = Command::new("mvn");
    maven.env("PATH", format!("{with_kdelay}:{}", env::var("PATH").unwrap()));
    maven.current_dir(project).env("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
    maven.args(["--batch-mode", "--no-transfer-progress", "package"]);
    let _lock = lock_maven().unwrap();
    let mut maven = Process::spawn("mvn", maven);
    assert!(maven.wait_for_exit(seconds(900)).success());
    maven.output()
}

fn demo(jar: &Path, stage: &Stage) {
    let mut java = java();
    java.arg("-jar").arg(jar).args(["demo", "--billing.backoff=200ms,400ms,1s"]);
    java.arg(format!("--spring.kafka.bootstrap-servers={}", stage.brokers));
    java.arg(format!("--kdelay.intake={}", stage.intake));
    let application = Process::spawn("the Spring application", java);
    for line in ["loan-2 was due at 20", "invoice-9 is paid, after 2 retries"] {
        eventually(2 * PATIENCE, line, || application.output().contains(line));
    }
    stage.wait_for_metric("kdelay_cancelled_total", 1);
    stage.wait_for_metric("kdelay_pending_messages", 0);
    stage.collect("loans.overdue").expect_values(&["loan-2"]);
    stage.collect("charges.billing-retry").expect_values(&["invoice-9"; 2]);
}
