//! Runs `kdelay serve` as a child process.
//!
//! Invariant: an instance keeps its HTTP port and the path of its data directory across restarts.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;

use crate::wait::poll_until;
use crate::{
    Metrics, PATIENCE, Port, Process, directory_bytes, eventually, eventually_some, scratch_dir,
    seconds,
};

const READY_TIMEOUT: Duration = seconds(90);
/// The one setting that reaches the service from outside, to run any test on either protocol.
const INHERITED_VARIABLE: &str = "KDELAY_GROUP_PROTOCOL";
/// Names another build of kdelay for the tests to run, such as a release.
const BINARY_VARIABLE: &str = "KDELAY_TEST_BINARY";

/// The status and body of a GET, whatever the status.
pub fn try_get(url: &str) -> Result<(u16, String), ureq::Error> {
    let request = ureq::get(url).config().proxy(None);
    let request = request.http_status_as_error(false).timeout_global(Some(seconds(10)));
    let mut response = request.build().call()?;
    Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
}

/// The same for a POST of JSON.
pub fn try_post(url: &str, json: &str) -> Result<(u16, String), ureq::Error> {
    let request = ureq::post(url).content_type("application/json").config().proxy(None);
    let request = request.http_status_as_error(false).timeout_global(Some(seconds(10)));
    let mut response = request.build().send(json)?;
    Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
}

#[must_use]
#[derive(Clone, Debug)]
pub struct ServiceBuilder {
    binary: PathBuf,
    args: Vec<String>,
    /// `None` removes a variable.
    env: Vec<(String, Option<String>)>,
    data_dir: Option<PathBuf>,
}

impl ServiceBuilder {
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Adds `-X key=value` for each librdkafka property.
    pub fn client_properties(self, properties: &[(&str, impl AsRef<str>)]) -> Self {
        let pairs = properties.iter().map(|(key, value)| format!("{key}={}", value.as_ref()));
        self.args(pairs.flat_map(|pair| ["-X".to_owned(), pair]))
    }

    pub fn env(mut self, key: &str, value: &str) -> Self {
        self.env.push((key.to_owned(), Some(value.to_owned())));
        self
    }

    pub fn without_env(mut self, key: &str) -> Self {
        self.env.push((key.to_owned(), None));
        self
    }

    /// Runs `program` with `args`, followed by the service's own command line, which it must `exec`.
    pub fn launched_by(mut self, program: &str, args: &[&str]) -> Self {
        let binary = std::mem::replace(&mut self.binary, program.into()).display().to_string();
        self.args.splice(..0, args.iter().map(|&arg| arg.to_owned()).chain([binary]));
        self
    }

    /// Uses this directory in place of a fresh one.
    pub fn data_dir(self, path: &Path) -> Self {
        Self { data_dir: Some(path.to_owned()), ..self }
    }

    /// Starts an instance, and waits until it is ready.
    #[track_caller]
    pub fn start(&self) -> Service {
        let mut service = self.spawn();
        service.wait_until_ready(READY_TIMEOUT);
        service
    }

    /// Starts an instance without waiting, as for one that is expected to fail.
    pub fn spawn(&self) -> Service {
        let (scratch, http) = (scratch_dir(), Port::free());
        let data_dir = self.data_dir.clone().unwrap_or_else(|| scratch.path().join("data"));
        let process = self.launch(&data_dir, &http);
        let earlier_runs = Vec::new();
        Service { earlier_runs, process, builder: self.clone(), data_dir, http, _scratch: scratch }
    }

    /// Runs `kdelay doctor` with the service's settings. Returns its exit code and output.
    pub fn doctor(&self) -> (Option<i32>, String) {
        let mut builder = self.clone();
        builder.args[0] = "doctor".into();
        let mut doctor = builder.spawn();
        (doctor.wait_for_exit(PATIENCE).code(), doctor.output())
    }

    fn launch(&self, data_dir: &Path, http: &Port) -> Process {
        let mut command = Command::new(&self.binary);
        // The developer's own settings must not reach a test.
        for (key, _) in std::env::vars_os() {
            if key.as_encoded_bytes().starts_with(b"KDELAY_") && key != INHERITED_VARIABLE {
                command.env_remove(key);
            }
        }
        command
            .args(&self.args)
            .arg("--data-dir")
            .arg(data_dir)
            .arg("--http")
            .arg(http.to_string());
        for (key, value) in &self.env {
            match value {
                Some(value) => command.env(key, value),
                None => command.env_remove(key),
            };
        }
        Process::spawn(&format!("kdelay at {http}"), command)
    }
}

/// One instance. Signals, output and resource use are those of its current [`Process`].
pub struct Service {
    /// Kept so that a failing test shows their output too.
    earlier_runs: Vec<Process>,
    process: Process,
    builder: ServiceBuilder,
    data_dir: PathBuf,
    http: Port,
    _scratch: TempDir,
}

impl Service {
    /// In the `kdelay` crate's tests, `binary` is `env!("CARGO_BIN_EXE_kdelay")`.
    pub fn builder(binary: impl Into<PathBuf>, brokers: &str, intake: &str) -> ServiceBuilder {
        let args = ["serve", "--brokers", brokers, "--intake", intake].map(str::to_owned).into();
        let binary = std::env::var_os(BINARY_VARIABLE).map_or_else(|| binary.into(), Into::into);
        ServiceBuilder { binary, args, env: Vec::new(), data_dir: None }
    }

    /// `http://127.0.0.1:PORT`
    pub fn url(&self) -> String {
        format!("http://{}", self.http)
    }

    /// The status and body of a GET, whatever the status.
    pub fn try_get(&self, path: &str) -> Result<(u16, String), ureq::Error> {
        try_get(&format!("{}{path}", self.url()))
    }

    pub fn is_ready(&self) -> bool {
        matches!(self.try_get("/readyz"), Ok((200, _)))
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self, timeout: Duration) {
        eventually(timeout, "kdelay to be ready", || {
            if let Some(status) = self.process.exit_status() {
                panic!("kdelay ended before it was ready ({status})");
            }
            self.is_ready()
        });
    }

    #[track_caller]
    pub fn metrics(&self) -> Metrics {
        let (status, body) = self.try_get("/metrics").expect("scraping /metrics");
        assert_eq!(status, 200, "/metrics answered: {body}");
        Metrics::parse(&body)
    }

    /// The sum of a metric's series, or 0 if it has none yet.
    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        self.metrics().get(name, &[]).unwrap_or_default() as u64
    }

    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, wanted: u64) {
        let reached = poll_until(PATIENCE, || (self.metric(name) == wanted).then_some(()));
        assert!(reached.is_some(), "{name} is {}, not {wanted}", self.metric(name));
    }

    /// Waits for a line of the log that has all of `words`.
    #[track_caller]
    pub fn wait_for_log(&self, words: &[&str]) {
        eventually(PATIENCE, &format!("a log line with {words:?}"), || {
            self.output().lines().any(|line| words.iter().all(|word| line.contains(word)))
        });
    }

    /// Waits for `/readyz` to answer 503 with a reason that has `words`, and returns the reason.
    #[track_caller]
    pub fn wait_until_unready(&self, words: &str) -> String {
        eventually_some(PATIENCE, &format!("/readyz to answer 503 with {words:?}"), || {
            let (status, reason) = self.try_get("/readyz").ok()?;
            (status == 503 && reason.contains(words)).then_some(reason)
        })
    }

    /// SIGTERM, which must end in exit status 0.
    #[track_caller]
    pub fn stop(&mut self) {
        let status = self.process.terminate(PATIENCE);
        assert!(status.success(), "kdelay answered SIGTERM with {status}");
    }

    /// Gives later restarts other settings. The data directory and the port stay.
    pub fn reconfigure(&mut self, builder: ServiceBuilder) {
        self.builder = builder;
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    pub fn data_dir_bytes(&self) -> u64 {
        directory_bytes(&self.data_dir)
    }

    /// Kills the process if it still runs, and starts another without waiting for it.
    pub fn respawn(&mut self) {
        self.process.kill();
        let next = self.builder.launch(&self.data_dir, &self.http);
        self.earlier_runs.push(std::mem::replace(&mut self.process, next));
    }

    /// Like [`respawn`](Self::respawn), but waits until the instance is ready.
    #[track_caller]
    pub fn restart(&mut self) {
        self.respawn();
        self.wait_until_ready(READY_TIMEOUT);
    }

    /// Like [`restart`](Self::restart), after the loss of the disk.
    #[track_caller]
    pub fn restart_without_data(&mut self) {
        self.process.kill();
        std::fs::remove_dir_all(&self.data_dir).expect("removing the data directory");
        self.restart();
    }
}

impl Deref for Service {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Service {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
