//! Reads and bounds the parameters that several routes take.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde::{Deserialize, Deserializer};

use super::error::{ApiError, ApiResult};

const MAX_PREVIEW_BYTES: usize = 1 << 20;
const MAX_PAGE_PREVIEW_BYTES: usize = 16 << 20;

pub(super) fn within<T: PartialOrd + Display>(
    name: &str,
    value: T,
    range: RangeInclusive<T>,
) -> ApiResult<T> {
    if range.contains(&value) {
        return Ok(value);
    }
    let (least, most) = range.into_inner();
    Err(ApiError::invalid(format!("{name} is {value}; give {least} to {most}")))
}

/// Reads an id, a target or a group in a query as the service reads a header. Empty means absent.
pub(super) fn optional_text<'de, D: Deserializer<'de>>(
    query: D,
) -> Result<Option<String>, D::Error> {
    Ok(Some(text(query)?).filter(|text| !text.is_empty()))
}

pub(super) fn text<'de, D: Deserializer<'de>>(query: D) -> Result<String, D::Error> {
    Ok(kdelay_protocol::tidy(&String::deserialize(query)?).to_owned())
}

pub(super) fn preview_bytes(given: Option<usize>, page_size: usize) -> ApiResult<usize> {
    let most = MAX_PREVIEW_BYTES.min(MAX_PAGE_PREVIEW_BYTES / page_size);
    within("preview_bytes", given.unwrap_or(256), 0..=most)
}
