#![allow(async_fn_in_trait)]
mod broker;
mod error;
mod host;
mod settings;
pub use broker::*;
pub use error::*;
pub use host::*;
pub use settings::*;
