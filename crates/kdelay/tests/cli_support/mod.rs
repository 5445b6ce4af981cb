//! Runs the binary and calls its API, for the tests of the commands and of the API.
//!
//! Invariant: every answer that `Api` returns has been checked against the OpenAPI document.

// Each test binary uses its own part of this.
#![allow(dead_code, unreachable_pub)]

pub mod openapi;

use std::io::Write;
use std::process::{Command, Stdio};

use kdelay_testkit::rdkafka::ClientConfig;
use kdelay_testkit::{Collector, Isolation, Port, Process, Producer, eventually, seconds};
use serde_json::Value;
use ureq::http::{Request, Response};

pub const BINARY: &str = env!("CARGO_BIN_EXE_kdelay");

/// `kdelay` with the words of `line`, split as a shell would, and none of the developer's settings.
pub fn kdelay(line: &str) -> Command {
    let mut command = Command::new(std::env::var_os("KDELAY_TEST_BINARY").unwrap_or(BINARY.into()));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"KDELAY_") {
            command.env_remove(name);
        }
    }
    command.args(shlex::split(line).expect("balanced quotes"));
    command
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

pub trait Run {
    fn feed(&mut self, input: &[u8]) -> Ran;

    fn run(&mut self) -> Ran {
        self.feed(b"")
    }
}

impl Run for Command {
    fn feed(&mut self, input: &[u8]) -> Ran {
        self.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = self.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code(), out: text(output.stdout), err: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let all = format!("{}{}", self.out, self.err);
        assert!(all.contains(text), "no {text:?} in:\n{all}");
        self
    }

    #[track_caller]
    pub fn hides(self, text: &str) -> Self {
        let all = format!("{}{}", self.out, self.err);
        assert!(!all.contains(text), "{text:?} in:\n{all}");
        self
    }

    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub fn hang_up(process: &Process) {
    let kill = format!("kill -HUP {}", process.pid());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// One field of each element.
pub fn column<'a>(rows: impl IntoIterator<Item = &'a Value>, field: &str) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    rows.into_iter().map(|row| text(&row[field])).collect()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap()
}

pub struct Api {
    pub url: String,
    pub token: Option<String>,
}

impl Api {
    pub fn at(url: String) -> Self {
        Self { url, token: None }
    }

    /// Sends exactly what is given, and checks nothing.
    pub fn raw(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<Response<String>, ureq::Error> {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent: ureq::Agent = config.timeout_global(Some(seconds(60))).build().into();
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let (parts, mut body) = agent.run(request.body(body)?)?.into_parts();
        Ok(Response::from_parts(parts, body.read_to_string()?))
    }

    pub fn answers(&self, path: &str) -> bool {
        self.raw("GET", path, &[], "").is_ok_and(|response| response.status() == 200)
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Option<&Value>) -> (u16, Value) {
        let bearer = self.token.as_ref().map(|token| format!("Bearer {token}"));
        let mut headers = vec![("content-type", "application/json")];
        headers.extend(bearer.as_deref().map(|bearer| ("authorization", bearer)));
        let text = body.map(Value::to_string).unwrap_or_default();
        let response = self.raw(method, &format!("/api/v1{path}"), &headers, &text).unwrap();
        let answer = serde_json::from_str(response.body()).unwrap();
        openapi::check(method, path, body, response.status().as_u16(), &answer);
        (response.status().as_u16(), answer)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, answer) = self.call("GET", path, None);
        assert_eq!(status, 200, "{path}: {answer}");
        answer
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        let (status, answer) = self.call("POST", path, Some(&body));
        assert!(status < 300, "{path}: {status} {answer}");
        answer
    }

    #[track_caller]
    pub fn wait_for_pending(&self, count: u64) {
        eventually(seconds(60), &format!("{count} pending"), || {
            let stats = self.get("/stats");
            stats["complete"] == true && stats["pending"] == count
        });
    }
}

/// `kdelay dev` on ports of its own.
pub struct Dev {
    pub process: Process,
    pub api: Api,
    pub broker: Port,
    _http: Port,
}

impl Dev {
    pub fn start(flags: &str) -> Self {
        Self::start_with(flags, |_| {})
    }

    pub fn start_with(flags: &str, adjust: impl FnOnce(&mut Command)) -> Self {
        let (broker, http) = (Port::free(), Port::free());
        let mut command =
            kdelay(&format!("dev --port {} --http {http} {flags}", broker.address().port()));
        adjust(&mut command);
        let mut process = Process::spawn("kdelay dev", command);
        eventually(seconds(60), "kdelay dev to be ready", || {
            assert_eq!(process.exit_status(), None);
            process.output().contains("kdelay is ready")
        });
        Self { process, api: Api::at(format!("http://{http}")), broker, _http: http }
    }

    /// A command that finds this service, and this broker, through the environment.
    pub fn cli(&self, line: &str) -> Command {
        let mut command = kdelay(line);
        command.env("KDELAY_URL", &self.api.url).env("KDELAY_BROKERS", self.broker.to_string());
        command
    }

    pub fn producer(&self) -> Producer {
        Producer::new(&self.client_config())
    }

    pub fn collect(&self, topic: &str) -> Collector {
        Collector::start(&self.client_config(), &[topic], Isolation::ReadCommitted, Vec::new())
    }

    pub fn client_config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", self.broker.to_string());
        config
    }
}
