//! Real Kafka brokers, a fault proxy and checkers for kdelay's tests.
