//! Drives kdelay's shards with Kafka's consumer groups and transactions.
