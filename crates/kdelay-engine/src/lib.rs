//! A kdelay shard as a deterministic state machine.
