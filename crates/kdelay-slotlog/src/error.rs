//! Why a cache cannot be used.

use std::io;

use crate::codec::DecodeError;

/// The cure is always to rebuild the cache from Kafka.
#[derive(Debug, thiserror::Error)]
pub enum CacheError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{file} cannot be used: {cause}")]
    Unusable { file: String, cause: DecodeError },
}

pub(crate) fn damaged(file: String, what: &'static str) -> CacheError {
    CacheError::Unusable { file, cause: DecodeError::Damaged(what) }
}
