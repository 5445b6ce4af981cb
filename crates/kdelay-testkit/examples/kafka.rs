//! What `cargo xtask kafka` runs. Its arguments are the number of brokers and the first one's port.

use anyhow::{Context, Result};
use kdelay_testkit::Cluster;

fn main() -> Result<()> {
    let number = |nth: usize| -> Result<u16> {
        Ok(std::env::args().nth(nth).context("run `cargo xtask kafka`")?.parse()?)
    };
    eprintln!("Starting Kafka...");
    let cluster = Cluster::builder().brokers(number(1)?).first_port(number(2)?).try_start()?;
    println!("{}", cluster.bootstrap());
    eprintln!("Ready. Ctrl-C stops the brokers and removes their data.");
    loop {
        std::thread::park();
    }
}
