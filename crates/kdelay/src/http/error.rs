//! Turns every failure of the API into a status and `{"error": sentence}`.

use std::fmt::Display;

use axum::Json;
use axum::extract::rejection::{BytesRejection, JsonRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use kdelay_node::QueryError;
use serde::{Deserialize, Serialize};

/// Room for Kafka's default largest record, as base64.
pub(super) const MAX_BODY_BYTES: usize = 2 << 20;

/// Also how a peer of an older release is known, so its words must stay.
pub(super) const NO_SUCH_ROUTE: &str = "no such route; see /api/v1/openapi.json";

pub(super) type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    pub(crate) error: String,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, error: impl Display) -> Self {
        Self { status, error: error.to_string() }
    }

    pub(super) fn invalid(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub(super) fn unavailable(error: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            let challenge = HeaderValue::from_static("Bearer");
            response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
        }
        response
    }
}

impl From<QueryError> for ApiError {
    fn from(error: QueryError) -> Self {
        Self::unavailable(error)
    }
}

impl From<BytesRejection> for ApiError {
    fn from(rejection: BytesRejection) -> Self {
        match rejection.status() {
            StatusCode::PAYLOAD_TOO_LARGE => Self::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is over the limit of {MAX_BODY_BYTES} bytes"),
            ),
            status => Self::new(status, rejection.body_text()),
        }
    }
}

impl From<JsonRejection> for ApiError {
    fn from(rejection: JsonRejection) -> Self {
        match rejection {
            JsonRejection::BytesRejection(rejection) => rejection.into(),
            JsonRejection::MissingJsonContentType(_) => {
                Self::new(rejection.status(), rejection.body_text())
            }
            _ => Self::invalid(rejection.body_text()),
        }
    }
}

impl From<kdelay_kafka::client::Error> for ApiError {
    fn from(error: kdelay_kafka::client::Error) -> Self {
        Self::unavailable(error)
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self::unavailable(format_args!("{error:#}"))
    }
}
