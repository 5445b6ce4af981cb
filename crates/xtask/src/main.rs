//! Development chores, run as `cargo xtask`.

use clap::{Parser, value_parser};
use kdelay_testkit::{Cluster, DEFAULT_KAFKA_VERSION, KAFKA_VERSION_VARIABLE};

/// Development chores
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run Apache Kafka on loopback until Ctrl-C, keeping nothing. Needs Java 17 and Maven
    Kafka {
        /// Kafka release to fetch through Maven
        #[arg(long, env = KAFKA_VERSION_VARIABLE, default_value = DEFAULT_KAFKA_VERSION)]
        version: String,
        /// Number of brokers
        #[arg(long, default_value_t = 1, value_parser = value_parser!(u16).range(1..=9))]
        brokers: u16,
        /// Port of the first broker; the others take the ports after it
        #[arg(long, default_value_t = 9092, value_parser = value_parser!(u16).range(1..=65_000))]
        port: u16,
    },
}

fn main() -> std::process::ExitCode {
    let Task::Kafka { version, brokers, port } = Task::parse();
    eprintln!("Starting Kafka {version}...");
    let builder = Cluster::builder().version(&version).brokers(brokers).first_port(port);
    match builder.try_start() {
        Ok(cluster) => {
            println!("{}", cluster.bootstrap());
            eprintln!("Ready. Ctrl-C stops the brokers and removes their data.");
            loop {
                std::thread::park();
            }
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            std::process::ExitCode::FAILURE
        }
    }
}
