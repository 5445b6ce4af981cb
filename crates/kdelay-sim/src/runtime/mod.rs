//! What stands in for the operating system: virtual time, tasks, disks, the log and metrics.

pub(crate) mod clock;
pub(crate) mod data_dir;
pub(crate) mod drive;
pub(crate) mod executor;
pub(crate) mod logging;
pub(crate) mod meters;
