//! Drives headless Chromium through chromedriver.
//!
//! Invariant: the browser resolves no name, both programs end with the test, and an uncaught error
//! in the page fails it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use kdelay_testkit::{Port, Process, eventually, scratch_dir, seconds};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::cli_support::{Api, items};

pub(crate) const PATIENCE: Duration = seconds(60);
pub(crate) const TAB: &str = "\u{e004}";
pub(crate) const ENTER: &str = "\u{e007}";
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --no-proxy-server \
    --disable-background-networking --disable-component-update --disable-sync \
    --disable-dev-shm-usage --window-size=1360,1040";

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

    /// Replaces a field's text.
    #[track_caller]
    pub(crate) fn fill(&self, selector: &str, text: &str) {
        self.act(
            selector,
            "",
            "value",
            &json!({"text": format!("\u{e009}a\u{e000}\u{e003}{text}")}),
        );
    }

    /// Replaces a field's text, and presses Enter.
    #[track_caller]
    pub(crate) fn submit(&self, selector: &str, text: &str) {
        self.fill(selector, &format!("{text}{ENTER}"));
    }

    /// Presses keys, wherever the focus is.
    pub(crate) fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key.to_string()}))
        });
        let keyboard = json!({"type": "key", "id": "keys", "actions": Vec::from_iter(strokes)});
        self.command("/actions", json!({"actions": [keyboard]}));
    }

    /// The name of what has the focus.
    pub(crate) fn focus(&self) -> String {
        let script = "return document.activeElement.ariaLabel ?? document.activeElement.innerText";
        self.run(script, ()).as_str().unwrap().to_owned()
    }

    /// Presses the dialog's button once it says `verb`, and closes the dialog once it says `outcome`.
    #[track_caller]
    pub(crate) fn confirm(&self, verb: &str, outcome: &str) {
        self.click("#action-run", verb);
        self.sees("#action-text", outcome);
        self.click("#action-close", "Close");
        eventually(PATIENCE, "the dialog to close", || self.text("dialog").is_empty());
    }

    #[track_caller]
    pub(crate) fn go(&self, fragment: &str) {
        self.run("location.hash = arguments[0]", fragment);
    }

    pub(crate) fn reload(&self) {
        self.command("/refresh", json!({}));
    }

    /// Exceptions and breaches of the content security policy since the last call, but no failed calls.
    pub(crate) fn errors(&self) -> Vec<Value> {
        let log = self.command("/se/log", json!({"type": "browser"}));
        let is_call = |it: &Value| {
            it["source"] == "network" && it["message"].to_string().contains("/api/v1/")
        };
        items(&log).iter().filter(|it| !is_call(it)).cloned().collect()
    }

    pub(crate) fn emulate(&self, what: &str, params: Value) {
        self.command(
            "/goog/cdp/execute",
            json!({"cmd": format!("Emulation.{what}"), "params": params}),
        );
    }

    /// Fails if axe finds fault with the page, or if the page is wider than the window.
    /// With `KDELAY_TEST_SCREENSHOTS`, it also saves a picture in that directory.
    #[track_caller]
    pub(crate) fn inspect(&self, name: &str) {
        if let Some(directory) = std::env::var_os("KDELAY_TEST_SCREENSHOTS") {
            let shot = self.command(
                "/goog/cdp/execute",
                json!({"cmd": "Page.captureScreenshot", "params": {}}),
            );
            let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
            fs::write(Path::new(&directory).join(format!("{name}.png")), png).unwrap();
        }
        if self.run("return !window.axe", ()) == true {
            self.run(&axe(), ());
        }
        let script = "return axe.run().then(({violations}) =>
                          violations.map(({id, nodes: [node]}) => [id, node.html, node.failureSummary]))";
        assert_eq!(self.run(script, ()), json!([]), "{name}");
        let script = "return [...document.querySelectorAll('html, dialog')].some((it) => it.scrollWidth > it.clientWidth)";
        assert_eq!(self.run(script, ()), false, "{name} is too wide");
    }
}

fn axe() -> String {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|it| !it.is_empty()).map(PathBuf::from);
    let cache = cache.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cache"));
    let path = cache.join("kdelay-tools/console/node_modules/axe-core/axe.min.js");
    fs::read_to_string(path).expect("axe-core; run .ci/install-tools")
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            let page = self.session.raw("POST", "/execute/sync", &[], &script.to_string());
            eprintln!("the page: {:?}", page.map(|response| response.into_body()));
        } else {
            assert_eq!(self.errors(), [Value::Null; 0]);
        }
    }
}
