//! One Kafka node: its files, ports and process.
//!
//! Invariant: a broker keeps its ports and data across restarts.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::java::{LIGHT_JVM, run_to_success};
use crate::wait::poll_until;
use crate::{Java, Port, Process, seconds};

/// Generous, because a busy machine may be starting many JVMs at once.
const START_TIMEOUT: Duration = seconds(180);

pub(super) struct Listener {
    pub(super) name: &'static str,
    pub(super) protocol: &'static str,
    pub(super) port: Port,
}

pub(super) struct Broker {
    pub(super) id: i32,
    pub(super) process: Mutex<Option<Process>>,
    pub(super) dir: PathBuf,
    /// Classes for the broker beside Kafka's own. It need not exist.
    pub(super) plugins: PathBuf,
    pub(super) listeners: Vec<Listener>,
    pub(super) jvm_flags: &'static [&'static str],
    /// As `-Dkey=value`.
    pub(super) system_properties: Vec<String>,
}

impl Broker {
    pub(super) fn port(&self, name: &str) -> &Port {
        let listener = self.listeners.iter().find(|listener| listener.name == name);
        &listener.unwrap_or_else(|| panic!("the cluster was built without a {name} listener")).port
    }

    pub(super) fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }

    pub(super) fn process(&self) -> MutexGuard<'_, Option<Process>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn jvm(&self, java: &Java, flags: &[&str]) -> Command {
        let mut command = java.command(flags);
        command.env("CLASSPATH", format!("{}:{}", java.class_path(), self.plugins.display()));
        command.current_dir(&self.dir);
        command
    }

    /// Writes the settings, and formats the storage.
    pub(super) fn format(
        &self,
        java: &Java,
        proxy: Option<SocketAddr>,
        shared_properties: &str,
        format_args: &[String],
    ) -> Result<()> {
        let (mut bound, mut advertised, mut protocols) = (Vec::new(), Vec::new(), Vec::new());
        for Listener { name, protocol, port } in &self.listeners {
            bound.push(format!("{name}://{port}"));
            protocols.push(format!("{name}:{protocol}"));
            match (*name, proxy) {
                ("CONTROLLER", _) => {}
                ("PROXIED", Some(proxy)) => advertised.push(format!("{name}://{proxy}")),
                _ => advertised.push(format!("{name}://{port}")),
            }
        }
        let properties = format!(
            "node.id={}\nlog.dirs=data\nlisteners={}\nadvertised.listeners={}\n\
             listener.security.protocol.map={}\n{shared_properties}",
            self.id,
            bound.join(","),
            advertised.join(","),
            protocols.join(","),
        );
        fs::create_dir_all(&self.dir)?;
        fs::write(self.dir.join("server.properties"), properties)?;
        let mut command = self.jvm(java, LIGHT_JVM);
        command.arg("kafka.tools.StorageTool");
        command.args(["format", "--config", "server.properties"]).args(format_args);
        run_to_success("Kafka's storage tool", command, START_TIMEOUT)
    }

    /// Starts the process unless it is running.
    pub(super) fn spawn(&self, java: &Java) -> Result<()> {
        let mut process = self.process();
        if process.as_mut().is_some_and(|process| process.exit_status().is_none()) {
            return Ok(());
        }
        let mut command = self.jvm(java, self.jvm_flags);
        command.args(&self.system_properties);
        // The compression codecs unpack native libraries, which a killed JVM leaves behind.
        command.arg(format!("-Djava.io.tmpdir={}", self.dir.display()));
        command.arg("-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info");
        command.args(["-Dorg.slf4j.simpleLogger.showDateTime=true", "kafka.Kafka"]);
        command.arg("server.properties");
        *process = Some(Process::try_spawn(&format!("broker {}", self.id), command)?);
        Ok(())
    }

    pub(super) fn wait_until_started(&self) -> Result<()> {
        let mut process = self.process();
        let process = process.as_mut().context("the broker was killed while it started")?;
        let started = poll_until(START_TIMEOUT, || match process.exit_status() {
            Some(_) => Some(false),
            None => process.output().contains("Kafka Server started").then_some(true),
        });
        ensure!(started == Some(true), "broker {} did not start\n{}", self.id, process.tail());
        Ok(())
    }
}
