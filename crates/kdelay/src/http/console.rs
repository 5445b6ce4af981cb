//! The console's files, which are compiled in.

/// The hash is that of the import map in `index.html`.
pub(super) const POLICY: &str = "default-src 'none'; style-src 'self'; connect-src 'self'; \
    script-src 'self' 'sha256-2G87HUKu0jUqutCTftZMbBaIHoHHjD36iKmxrkUVV1A='; \
    img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

macro_rules! asset {
    ($name:literal, $content_type:literal) => {
        (concat!("/", $name), $content_type, include_str!(concat!("../../console/", $name)))
    };
    ($name:literal) => {
        asset!($name, "text/javascript")
    };
}

/// Each has its path, its content type and its content.
pub(super) const FILES: &[(&str, &str, &str)] = &[
    ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
    asset!("console.css", "text/css"),
    asset!("vendor/LICENSE", "text/plain"),
    asset!("action.js"),
    asset!("address.js"),
    asset!("answer.js"),
    asset!("api.js"),
    asset!("cancel.js"),
    asset!("changes.js"),
    asset!("closing.js"),
    asset!("cluster.js"),
    asset!("console.js"),
    asset!("dead.js"),
    asset!("filters.js"),
    asset!("form.js"),
    asset!("format.js"),
    asset!("health.js"),
    asset!("lost.js"),
    asset!("message.js"),
    asset!("overview.js"),
    asset!("panel.js"),
    asset!("pending.js"),
    asset!("schedule.js"),
    asset!("targets.js"),
    asset!("text.js"),
    asset!("tiles.js"),
    asset!("timeline.js"),
    asset!("trace.js"),
    asset!("widgets.js"),
    asset!("vendor/hooks.module.js"),
    asset!("vendor/preact.module.js"),
];
