//! Reads and bounds the parameters that several routes take.

use std::fmt::Display;
use std::ops::RangeInclusive;

use axum::extract::Query;
use axum::http::Uri;
use kdelay_engine::Filter;
use kdelay_node::OffsetSpec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::error::{ApiError, ApiResult};
use super::state::Scope;
use crate::message::MessageFilter;
use crate::scan::TopicScan;

const MAX_PREVIEW_BYTES: usize = 1 << 20;
const MAX_PAGE_PREVIEW_BYTES: usize = 16 << 20;

/// A query string, in which a name may be repeated.
pub(super) type Pairs = Vec<(String, String)>;

pub(super) fn from_uri<T: DeserializeOwned>(uri: &Uri) -> ApiResult<T> {
    Ok(Query::try_from_uri(uri).map_err(|rejection| ApiError::invalid(rejection.body_text()))?.0)
}

pub(super) fn from_pairs<T: DeserializeOwned>(pairs: &Pairs) -> ApiResult<T> {
    let query = serde_urlencoded::to_string(pairs).map_err(ApiError::invalid)?;
    from_uri(&format!("/?{query}").parse().map_err(ApiError::invalid)?)
}

/// The filter in a query, and its other parameters.
pub(super) fn filtered<T: DeserializeOwned>(scope: &Scope, pairs: Pairs) -> ApiResult<(Filter, T)> {
    let (filter, rest) = MessageFilter::from_query(pairs).map_err(ApiError::invalid)?;
    Ok((filter.check(&scope.topics.intake).map_err(ApiError::invalid)?, from_pairs(&rest)?))
}

/// Goes back through a topic from its end, or from `after`.
pub(super) fn scan<'a>(
    scope: &Scope<'a>,
    topic: &'a str,
    after: Option<&str>,
) -> ApiResult<TopicScan<'a>> {
    let mut scan = scope.kafka().scan(topic, OffsetSpec::Latest)?;
    let resumed = after.map_or(Some(()), |cursor| scan.resume(cursor));
    resumed.map(|()| scan).ok_or_else(|| ApiError::invalid("`after` is not an answer's `next`"))
}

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
