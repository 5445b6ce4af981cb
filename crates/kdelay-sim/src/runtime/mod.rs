//! What stands in for the operating system: virtual time, tasks, disks and the log.

pub(crate) mod clock;
pub(crate) mod data_dir;
pub(crate) mod drive;
pub(crate) mod executor;
pub(crate) mod logging;
