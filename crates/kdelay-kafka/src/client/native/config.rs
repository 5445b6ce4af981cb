//! librdkafka's settings, applied in order.
//!
//! `rdkafka::ClientConfig` applies them in hash order, so either alias of a key could win.

use std::sync::Arc;

use rdkafka::config::{ClientConfig, NativeClientConfig};

use super::ffi::{c_string, with_errstr};
use super::sys::rd_kafka_conf_set;
use crate::client::auth::Tokens;
use crate::client::{Error, Result};

pub(crate) struct Config {
    pub(super) native: NativeClientConfig,
    pub(in crate::client) tokens: Option<Arc<Tokens>>,
}

impl Config {
    pub(crate) fn new() -> Self {
        let native = ClientConfig::new().create_native_config();
        Self { native: native.expect("there is no setting to refuse"), tokens: None }
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let (key, value) = (c_string(key)?, c_string(value)?);
        // SAFETY: the settings are ours alone, and the strings are copied.
        let (code, message) = with_errstr(|errstr, size| unsafe {
            rd_kafka_conf_set(self.native.ptr(), key.as_ptr(), value.as_ptr(), errstr, size)
        });
        code.check().map_err(|_| Error::invalid(message))
    }

    /// A number, as librdkafka has understood it.
    pub(crate) fn number(&self, key: &str) -> Option<f64> {
        self.native.get(key).ok()?.parse().ok()
    }
}
