//! Tokens and intakes.

use std::fs;

use serde_json::json;

use crate::browser::Browser;
use crate::cli_support::Dev;

#[test]
fn a_read_token_sees_each_intake_apart_and_no_button_that_changes_anything() {
    let scratch = kdelay_testkit::scratch_dir();
    let (config, secret) = (scratch.path().join("kdelay.toml"), scratch.path().join("secret"));
    fs::write(&secret, "open-sesame").unwrap();
    let tokens = format!("token = 'all'\n[tokens.support]\nrole = 'read'\nfile = {secret:?}");
    fs::write(&config, format!("{tokens}\n[intakes.first]\n[intakes.second]")).unwrap();
    let mut dev = Dev::start_with("", |command| _ = command.arg("--config").arg(&config));
    dev.api.token = Some("all".into());
    dev.api.post("/messages?intake=second", json!({"id": "mine", "target": "sms", "every": "1h"}));
    dev.producer().send(kdelay_testkit::Record::to("second").header("delay-id", "mine"));
    let browser = Browser::open(&format!("{}/#intake=second&find=mine", dev.api.url));

    browser.submit("#token input", "guess");
    browser.sees("#token", "refused that token");
    browser.inspect("token");
    browser.submit("#token input", "open-sesame ");
    browser.sees("#pending", "Target sms");
    for (view, sign) in [
        ("find=mine", "State pending"),
        ("view=series&target=sms", "Runs left"),
        ("view=targets", "sms on time"),
        ("view=dead", "invalid-request mine"),
        ("view=cluster", "running"),
        ("view=schedule", "Falling due"),
    ] {
        browser.go(&format!("intake=second&{view}"));
        browser.sees("main", sign);
        let script = "return [...document.querySelectorAll('main button, td input')].map((it) => it.textContent)
                          .filter((it) => !['Filter', 'Search'].includes(it))";
        assert_eq!(browser.run(script, ()), json!([]), "{view}");
    }
    assert!(!browser.text("nav").contains("Schedule"));

    browser.click("#intake option", "first");
    browser.sees("#upcoming", "Nothing falls due");
    browser.go("intake=third");
    browser.sees("#service", "no intake named third");
    browser.click("#intake option", "second");
    browser.click("header button", "Forget token");
    browser.sees("#token", "needs a token");
}
