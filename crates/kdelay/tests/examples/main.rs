//! Runs the programs in `docs/examples` against Apache Kafka and against `kdelay dev`, and other
//! clients against `kdelay dev`. `.ci/install-clients` installs what they need, and a test whose
//! client is missing fails.

#[path = "../cli_support/mod.rs"]
mod cli_support;
mod clients;
mod outbox;
mod scripts;
mod spring;
mod stage;
mod tools;
