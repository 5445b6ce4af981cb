//! An embedded broker and a temporary data directory, on which `dev` and `demo` run the service.
//!
//! Invariant: nothing outlives the process, neither in the broker nor on disk.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use kdelay_embedded::Embedded;
use tempfile::TempDir;

use super::Exit;
use crate::clock;
use crate::config::ServerConfig;
use crate::server::{self, Script};
use crate::service::Service;

pub(super) const KEEPS_NOTHING: &str = "The embedded broker keeps nothing after exit.";
/// The target of the demo, and of the example that `dev` suggests.
pub(super) const GREETINGS: &str = "greetings";
const READY_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Sandbox {
    /// It lives until the exit: clients that are still winding down would warn of its going.
    pub(super) broker: &'static Embedded,
    pub(super) data: TempDir,
}

impl Sandbox {
    pub(super) fn start() -> Result<Self> {
        let data = TempDir::with_prefix("kdelay-")
            .context("cannot make a temporary data directory; set TMPDIR")?;
        let broker = Embedded::start(clock::system_time).context("cannot start the broker")?;
        Ok(Self { broker: Box::leak(Box::new(broker)), data })
    }

    /// `script` begins once the service is ready.
    pub(super) fn run(self, mut config: ServerConfig, script: Script) -> Result<Exit> {
        // That the topics have no replicas is no news here.
        config.log.install("warn,kdelay_kafka::topics=error");
        for intake in &mut config.settings.intakes {
            intake.options.partitions.get_or_insert(1);
        }
        let when_ready: Script = Box::new(move |service, http| {
            wait_until_ready(&service)?;
            script(service, http)
        });
        server::run(config, Some(when_ready))?;
        Ok(Exit::Done)
    }
}

fn wait_until_ready(service: &Service) -> Result<()> {
    let started = Instant::now();
    while let Err(why) = service.readiness() {
        if started.elapsed() > READY_TIMEOUT {
            bail!("the service was not ready after {READY_TIMEOUT:?}: {why}");
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
