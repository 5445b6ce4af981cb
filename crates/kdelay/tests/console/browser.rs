//! Drives headless Chromium through chromedriver.
//!
//! Invariant: the browser resolves no name, and both programs end with the test.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;
use std::time::Duration;

use kdelay_testkit::{Port, Process, eventually, scratch_dir, seconds};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cli_support::{Api, items};

pub(crate) const PATIENCE: Duration = seconds(30);
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server \
    --disable-background-networking --disable-component-update --disable-sync \
    --disable-dev-shm-usage --window-size=1360,1300";

pub(crate) struct Browser {
    session: Api,
    _processes: [Process; 2],
    _ports: [Port; 2],
    _profile: TempDir,
}

fn start(mut command: Command, port: &Port, probe: &str) -> Process {
    let name = command.get_program().display().to_string();
    command.env("TZ", "UTC");
    let mut process = Process::spawn(&name, command);
    eventually(PATIENCE, &format!("{name} to listen"), || {
        assert_eq!(process.exit_status(), None);
        Api::at(format!("http://{port}")).answers(probe)
    });
    process
}

fn post(api: &Api, path: &str, body: Value) -> Result<Value, Value> {
    let response = api.raw("POST", path, &[], &body.to_string()).unwrap();
    let value = serde_json::from_str::<Value>(response.body()).unwrap()["value"].take();
    if response.status() == 200 { Ok(value) } else { Err(value) }
}

impl Browser {
    pub(crate) fn open(url: &str) -> Self {
        let (profile, debugger, port) = (scratch_dir(), Port::free(), Port::free());
        let mut chromium = Command::new("chromium");
        chromium
            .args(FLAGS.split_whitespace())
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--remote-debugging-port={}", debugger.address().port()))
            .arg(format!("--user-data-dir={}", profile.path().display()));
        // As root it does not start with its sandbox.
        if fs::metadata(&profile).unwrap().uid() == 0 {
            chromium.arg("--no-sandbox");
        }
        chromium.arg("about:blank").env("TMPDIR", profile.path());
        let chromium = start(chromium, &debugger, "/json/version");
        let mut driver = Command::new("chromedriver");
        driver.arg(format!("--port={}", port.address().port()));
        let driver = start(driver, &port, "/status");

        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"debuggerAddress": debugger.to_string()},
            "goog:loggingPrefs": {"browser": "SEVERE"},
        }}});
        let session = post(&Api::at(format!("http://{port}")), "/session", wanted).unwrap();
        let id = session["sessionId"].as_str().unwrap();
        let browser = Self {
            session: Api::at(format!("http://{port}/session/{id}")),
            _processes: [driver, chromium],
            _ports: [debugger, port],
            _profile: profile,
        };
        browser.visit(url);
        browser
    }

    #[track_caller]
    fn command(&self, path: &str, body: Value) -> Value {
        post(&self.session, path, body).unwrap()
    }

    pub(crate) fn visit(&self, url: &str) {
        self.command("/url", json!({"url": url}));
    }

    /// Runs the body of a function, which finds `argument` in `arguments[0]`.
    #[track_caller]
    pub(crate) fn run(&self, script: &str, argument: impl Into<Value>) -> Value {
        self.command("/execute/sync", json!({"script": script, "args": [argument.into()]}))
    }

    /// What a reader can see of an element, with each run of white space as one space.
    pub(crate) fn text(&self, selector: &str) -> String {
        let script = "const it = document.querySelector(arguments[0]);
                      return it?.checkVisibility() ? it.innerText : ''";
        let text = self.run(script, selector);
        text.as_str().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    pub(crate) fn sees(&self, selector: &str, wanted: &str) {
        let what = format!("{wanted:?} in {selector}");
        eventually(PATIENCE, &what, || self.text(selector).contains(wanted));
    }

    /// Acts on the first match that shows `label`, once a user could.
    #[track_caller]
    fn act(&self, selector: &str, label: &str, action: &str, body: &Value) {
        let script = "const [selector, label] = arguments[0];
                      return [...document.querySelectorAll(selector)]
                          .filter((it) => (it.closest('select') ?? it).checkVisibility())
                          .find((it) => it.textContent.includes(label))";
        eventually(PATIENCE, &format!("a {action} on {selector} {label:?}"), || {
            let element = self.run(script, json!([selector, label]));
            let id = element.as_object().and_then(|it| it.values().next()?.as_str());
            id.is_some_and(|id| {
                post(&self.session, &format!("/element/{id}/{action}"), body.clone()).is_ok()
            })
        });
    }

    #[track_caller]
    pub(crate) fn click(&self, selector: &str, label: &str) {
        self.act(selector, label, "click", &json!({}));
    }

    /// Replaces a field's text, and presses Enter.
    #[track_caller]
    pub(crate) fn submit(&self, selector: &str, text: &str) {
        self.act(selector, "", "clear", &json!({}));
        self.act(selector, "", "value", &json!({"text": format!("{text}\u{e007}")}));
    }

    /// Exceptions, failed loads and breaches of the content security policy, since the last call.
    pub(crate) fn errors(&self) -> Vec<Value> {
        items(&self.command("/se/log", json!({"type": "browser"}))).to_vec()
    }

    pub(crate) fn prefer(&self, scheme: &str) {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        let call = json!({"cmd": "Emulation.setEmulatedMedia", "params": params});
        self.command("/goog/cdp/execute", call);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            let page = self.session.raw("POST", "/execute/sync", &[], &script.to_string());
            eprintln!("the page: {:?}", page.map(|response| response.into_body()));
        }
    }
}
