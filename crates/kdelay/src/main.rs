//! Delayed delivery for Apache Kafka.
fn main() {}
