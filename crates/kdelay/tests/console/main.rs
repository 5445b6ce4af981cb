//! Uses the console in headless Chromium, as a person on call would.

mod access;
mod browser;
#[path = "../cli_support/mod.rs"]
mod cli_support;
mod incidents;
mod lists;
mod looks;
mod messages;
mod outages;

use cli_support::Dev;
use serde_json::json;

fn schedule(dev: &Dev, id: &str, target: &str, delay: &str) {
    dev.api.post("/messages", json!({"id": id, "target": target, "for": delay, "value": id}));
}
