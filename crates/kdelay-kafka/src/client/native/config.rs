//! librdkafka's settings, applied in order.
//!
//! `rdkafka::ClientConfig` applies them in hash order, so either alias of a key could win.

use rdkafka::config::{ClientConfig, NativeClientConfig};

use super::ffi::{c_string, with_errstr};
use super::sys::rd_kafka_conf_set;
use crate::client::{Error, Result};

pub(crate) struct Config(pub(super) NativeClientConfig);

impl Config {
    pub(crate) fn new() -> Self {
        Self(ClientConfig::new().create_native_config().expect("there is no setting to refuse"))
    }

    pub(crate) fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let (key, value) = (c_string(key)?, c_string(value)?);
        // SAFETY: the settings are ours alone, and the strings are copied.
        let (code, message) = with_errstr(|errstr, size| unsafe {
            rd_kafka_conf_set(self.0.ptr(), key.as_ptr(), value.as_ptr(), errstr, size)
        });
        code.check().map_err(|_| Error::invalid(message))
    }

    /// A number, as librdkafka has understood it.
    pub(crate) fn number(&self, key: &str) -> Option<f64> {
        self.0.get(key).ok()?.parse().ok()
    }
}
