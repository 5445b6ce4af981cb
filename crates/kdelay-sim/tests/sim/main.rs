//! Seeded runs, and stories. The model checks every commit of both.

mod at_least_once;
mod cold;
mod conditions;
mod create_time;
mod crossing;
mod erasure;
mod etf1;
mod ids;
mod imports;
mod limits;
mod overrides;
mod paused_ids;
mod registrations;
mod relay;
mod releases;
mod seeds;
mod series;
mod slips;
mod standby;
mod starvation;
mod story;
mod tags;
mod targets;
