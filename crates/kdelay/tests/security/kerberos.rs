//! Signing in with Kerberos, against a KDC of the test's own.

use std::fs;
use std::path::Path;
use std::process::Command;

use kdelay_testkit::{Cluster, PATIENCE, Port, Process, Scenario, eventually, scratch_dir};
use tempfile::TempDir;

use crate::tokens::{outlives_its_credentials, refused};

const REALM: &str = "KDELAY.TEST";
const TICKET_SECONDS: u64 = 10;

struct Kdc {
    _process: Process,
    _port: Port,
    dir: TempDir,
}

impl Kdc {
    /// Leaves `broker.keytab` and `kdelay.keytab` in its directory.
    fn start() -> Self {
        let (dir, port) = (scratch_dir(), Port::free());
        let path = dir.path().display();
        let settings = format!(
            "[libdefaults]\ndefault_realm = {REALM}\ndefault_ccache_name = FILE:{path}/tickets\n\
             dns_lookup_kdc = false\ndns_lookup_realm = false\ndns_canonicalize_hostname = false\n\
             udp_preference_limit = 1\nrdns = false\nclockskew = 2\n\
             [realms]\n{REALM} = {{\nkdc = {port}\nkdc_listen = \"\"\nkdc_tcp_listen = {port}\n\
             database_name = {path}/principals\nkey_stash_file = {path}/stash\n\
             max_life = {TICKET_SECONDS}s\n}}\n[logging]\nkdc = STDERR\n"
        );
        fs::write(dir.path().join("krb5.conf"), settings).unwrap();
        for line in [
            "kdb5_util create -s -P master",
            "kadmin.local addprinc -randkey kafka/127.0.0.1",
            "kadmin.local addprinc -randkey kdelay",
            "kadmin.local ktadd -k broker.keytab kafka/127.0.0.1",
            "kadmin.local ktadd -k kdelay.keytab kdelay",
        ] {
            let output = tool(dir.path(), line).output().expect("see .ci/install-tools");
            assert!(output.status.success(), "{line}: {output:?}");
        }
        let process = Process::spawn("the KDC", tool(dir.path(), "krb5kdc -n"));
        eventually(PATIENCE, "the KDC to start", || process.output().contains("commencing"));
        Self { _process: process, _port: port, dir }
    }

    fn file(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }
}

fn tool(dir: &Path, line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).current_dir(dir);
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    command.envs(["KRB5_CONFIG", "KRB5_KDC_PROFILE"].map(|name| (name, dir.join("krb5.conf"))));
    command
}

#[test]
fn kerberos_tickets_are_renewed_and_a_wrong_keytab_is_refused_with_the_cause() {
    let kdc = Kdc::start();
    let login = format!(
        "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true \
         isInitiator=false keyTab=\"{}\" principal=\"kafka/127.0.0.1@{REALM}\";",
        kdc.file("broker.keytab")
    );
    let kafka = Cluster::builder()
        .system_property("java.security.krb5.conf", &kdc.file("krb5.conf"))
        .listener("KERBEROS", "SASL_PLAINTEXT")
        .property("sasl.enabled.mechanisms", "GSSAPI")
        .property("sasl.kerberos.service.name", "kafka")
        .property("sasl.kerberos.principal.to.local.rules", "RULE:[1:$1]")
        .property("listener.name.kerberos.gssapi.sasl.jaas.config", &login)
        .property("connections.max.reauth.ms", "5000")
        .start();
    let scene = Scenario::new(env!("CARGO_BIN_EXE_kdelay"), &kafka, 1);
    let builder = (scene.service_at(&kafka.addresses("KERBEROS")).without_env("KRB5CCNAME"))
        .env("KRB5_CONFIG", &kdc.file("krb5.conf"))
        .client_properties(&[
            ("security.protocol", "sasl_plaintext"),
            ("sasl.mechanism", "GSSAPI"),
            ("sasl.kerberos.principal", "kdelay"),
            ("sasl.kerberos.min.time.before.relogin", "3000"),
        ]);
    let with_keytab =
        |name| builder.clone().client_properties(&[("sasl.kerberos.keytab", kdc.file(name))]);
    refused(&with_keytab("broker.keytab"), &["Kerberos"]);

    let service = with_keytab("kdelay.keytab").start();
    outlives_its_credentials(&scene, &service, TICKET_SECONDS);
}
