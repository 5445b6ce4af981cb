//! `kdelay doctor`: checks what `serve` depends on, and prints the commands that fix it.
//!
//! Invariant: it may run beside a live service, so it joins no group and commits nothing.

mod checks;
mod requirements;
mod result;
mod transaction;

use anyhow::Result;
use clap::{ArgMatches, Args};
use kdelay_kafka::client::Cluster;
use kdelay_kafka::topics::{Commands, SOME_PRINCIPAL};

use self::checks::Checks;
use self::result::{CheckResult, CheckStatus};
use super::intake::CONNECT_TIMEOUT;
use super::output::{self, Exit, Format};
use crate::config::{ServeOptions, ServerConfig};

#[derive(Args)]
pub(crate) struct Doctor {
    /// A target topic to check too. Repeatable
    #[arg(long, short, value_name = "TOPIC", value_delimiter = ',')]
    target: Vec<String>,
    /// The service's Kafka principal, for the ACL commands
    #[arg(long, default_value = SOME_PRINCIPAL)]
    principal: String,
    /// Check nothing; print the commands for every topic and ACL that the service needs
    #[arg(long, conflicts_with = "json")]
    requirements: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    serve: ServeOptions,
}

impl Doctor {
    pub(crate) fn run(self, flags: &ArgMatches) -> Result<Exit> {
        let config = ServerConfig::for_cluster(flags)?;
        config.log.install("off");
        let settings = &config.settings;
        let commands = Commands::new(settings.connection.brokers(), &self.principal);
        if self.requirements {
            for intake in &settings.intakes {
                let lines = requirements::all(&commands, intake, &self.target);
                lines.iter().try_for_each(|line| output::line(line))?;
            }
            return Ok(Exit::Done);
        }

        let (mut failed, mut needs_admin) = (false, false);
        let mut report = |result: CheckResult| {
            failed |= result.status == CheckStatus::Error;
            needs_admin |= result.check == "topics" && result.status != CheckStatus::Ok;
            result.print(&self.format)
        };
        match Cluster::connect(&settings.connection, CONNECT_TIMEOUT) {
            Ok(cluster) => {
                let (id, brokers) = (cluster.id(), cluster.brokers());
                report(CheckResult::ok("connection", format!("cluster {id} at {brokers}")))?;
                for intake in &settings.intakes {
                    let checks =
                        Checks { cluster: &cluster, settings, intake, commands: &commands };
                    checks.topics().into_iter().try_for_each(&mut report)?;
                    report(checks.group())?;
                    checks.transaction().into_iter().try_for_each(&mut report)?;
                    checks.targets(&self.target).into_iter().try_for_each(&mut report)?;
                }
            }
            Err(error) => {
                let remedy = error.connection_remedy();
                report(CheckResult::error("connection", error.detail).remedy(remedy))?;
            }
        }
        if needs_admin {
            output::note("\n--requirements prints every topic and ACL to ask an administrator for");
        }
        Ok(if failed { Exit::Failed } else { Exit::Done })
    }
}
