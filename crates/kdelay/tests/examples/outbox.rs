//! The outbox recipe, with PostgreSQL, and Debezium in a standalone Kafka Connect.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kdelay_testkit::{
    DEFAULT_KAFKA_VERSION, PATIENCE, Port, Process, eventually, maven_class_path, scratch_dir,
};
use tempfile::TempDir;

use crate::stage::{Stage, on_kafka_and_dev};
use crate::tools::{example, java};

const DEBEZIUM: &str = "io.debezium:debezium-connector-postgres:3.7.1.Final";
const NOBODY: u32 = 65_534;

on_kafka_and_dev!(only_the_requests_of_committed_transactions_take_effect);

fn only_the_requests_of_committed_transactions_take_effect(stage: &Stage) {
    stage.admin().create_topic(&stage.target, 1);
    let (database, scratch) = (Postgres::start(), scratch_dir());
    database.run(&fs::read_to_string(example("outbox/outbox.sql")).unwrap());
    let connect = connect(stage, &database, scratch.path());
    eventually(4 * PATIENCE, "the connector to stream", || {
        connect.output().contains("Processing messages")
    });

    let target = &stage.target;
    let schedule = |id: &str, delay: &str| {
        format!(
            "INSERT INTO outbox (target, delay_id, delay_until, payload) \
             VALUES ('{target}', '{id}', now() + '{delay}', 'expire {id}');"
        )
    };
    let cancel = |id: &str| {
        format!(
            "INSERT INTO outbox (target, delay_id, delay_op) VALUES ('{target}', '{id}', 'cancel');"
        )
    };
    database.run(&format!("BEGIN; {} ROLLBACK", schedule("rolled-back", "0 seconds")));
    database.run(&format!("BEGIN; {} DELETE FROM outbox; COMMIT", schedule("paid", "15 minutes")));
    database.run(&cancel("paid"));
    database.run(&schedule("unpaid", "2 seconds"));

    stage.wait_for_metric("kdelay_cancelled_total", 1);
    let [delivery] = &stage.collect(target).exactly(1)[..] else { unreachable!() };
    assert_eq!(
        (delivery.value_text(), delivery.header("delayed-id")),
        ("expire unpaid", Some("unpaid"))
    );
    let due = database.run("SELECT extract(epoch FROM max(delay_until)) * 1000 FROM outbox");
    assert!(
        (delivery.due().unwrap() as f64 - due.trim().parse::<f64>().unwrap()).abs() <= 1.0,
        "{due}"
    );
    stage.wait_for_metric("kdelay_pending_messages", 0);
    stage.collect(&format!("{}.dead", stage.intake)).expect_values(&[]);
}

fn connect(stage: &Stage, database: &Postgres, dir: &Path) -> Process {
    let (worker, connector) = (dir.join("worker.properties"), dir.join("connector.properties"));
    let settings = [
        format!("bootstrap.servers={}", stage.brokers),
        format!("offset.storage.file.filename={}", dir.join("offsets").display()),
        "listeners=http://127.0.0.1:0".into(),
        "plugin.discovery=service_load".into(),
        "key.converter=org.apache.kafka.connect.json.JsonConverter".into(),
        "value.converter=org.apache.kafka.connect.json.JsonConverter".into(),
    ];
    fs::write(&worker, settings.join("\n")).unwrap();
    // Of two lines for one setting, the later counts.
    let recipe = fs::read_to_string(example("outbox/connector.properties")).unwrap();
    let (port, intake) = (database.port.address().port(), &stage.intake);
    let own = format!("database.port={port}\ntransforms.outbox.route.topic.replacement={intake}\n");
    fs::write(&connector, recipe + &own).unwrap();

    let runtime = format!("org.apache.kafka:connect-runtime:{DEFAULT_KAFKA_VERSION}");
    let class_path = maven_class_path(&["org.slf4j:slf4j-simple:1.7.36", &runtime, DEBEZIUM]);
    let mut java = java();
    java.env("CLASSPATH", class_path.unwrap()).arg("-Dorg.slf4j.simpleLogger.log.io.debezium=info");
    java.arg("org.apache.kafka.connect.cli.ConnectStandalone").args([worker, connector]);
    Process::spawn("Kafka Connect", java)
}

struct Postgres {
    server: Process,
    port: Port,
    _data: TempDir,
}

impl Postgres {
    fn start() -> Self {
        let (data, port) = (TempDir::new().unwrap(), Port::free());
        fs::set_permissions(&data, fs::Permissions::from_mode(0o777)).unwrap();
        let server = |name: &str| {
            let mut command = Command::new(program(name));
            // It refuses to run as root.
            if data.path().metadata().unwrap().uid() == 0 {
                command.uid(NOBODY).gid(NOBODY);
            }
            command.current_dir(&data).args(["-D", "data"]);
            command
        };
        let made = server("initdb")
            .args(["--no-sync", "--auth=trust", "--username=postgres"])
            .output()
            .unwrap();
        assert!(made.status.success(), "{made:?}");
        let mut postgres = server("postgres");
        postgres.args(["-h", "127.0.0.1", "-k", "", "-F", "--wal_level=logical"]);
        postgres.args(["-p", &port.address().port().to_string()]);
        let server = Process::spawn("postgres", postgres);
        eventually(PATIENCE, "PostgreSQL", || server.output().contains("ready to accept"));
        Self { server, port, _data: data }
    }

    #[track_caller]
    fn run(&self, sql: &str) -> String {
        let mut psql = Command::new(program("psql"));
        psql.arg(format!("postgresql://postgres@{}", self.port));
        let ran = psql.args(["--no-psqlrc", "--tuples-only", "--command", sql]).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap()
    }
}

impl Drop for Postgres {
    /// Killing it would leave its shared memory behind.
    fn drop(&mut self) {
        self.server.terminate(PATIENCE);
    }
}

/// Debian keeps the server's programs off `PATH`.
fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let installed =
        versions.map(|it| it.path().join("bin")).filter(|it| it.join("postgres").exists());
    installed.max().expect("PostgreSQL is missing; run .ci/install-clients").join(name)
}
