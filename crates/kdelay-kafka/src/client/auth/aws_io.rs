//! The I/O that reqsign's credential providers ask for, done on the calling thread.
//!
//! Invariant: every request and every process has a deadline, since renewals wait for it.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use bytes::Bytes;
use reqsign_core::{CommandExecute, CommandOutput, Error, FileRead, HttpSend, Result};
use ureq::http::{Request, Response};
use ureq::tls::{RootCerts, TlsConfig, TlsProvider};

use crate::client::log;

/// Both are shorter than a start waits for Kafka, so that it can tell the cause.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, Debug)]
pub(super) struct BlockingIo(ureq::Agent);

impl BlockingIo {
    pub(super) fn new() -> Self {
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
        let config = ureq::Agent::config_builder()
            .tls_config(tls.root_certs(RootCerts::PlatformVerifier).build())
            .http_status_as_error(false)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(TIMEOUT));
        Self(config.build().into())
    }
}

impl FileRead for BlockingIo {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

impl HttpSend for BlockingIo {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let host = request.uri().host().unwrap_or_default().to_owned();
        let failed = |error: ureq::Error| {
            let cause = format!("a request to {host} for AWS credentials failed: {error}");
            // Some providers drop the cause.
            log::warn_sparingly("AwsRequest", &cause);
            Error::unexpected(cause)
        };
        let mut request = request.map(Vec::from);
        // Only a container's or an instance's own metadata service speaks plain HTTP.
        if request.uri().scheme_str() == Some("http") {
            request = self.0.configure_request(request).proxy(None).build();
        }
        let (head, mut body) = self.0.run(request).map_err(failed)?.into_parts();
        Ok(Response::from_parts(head, body.read_to_vec().map_err(failed)?.into()))
    }
}

impl CommandExecute for BlockingIo {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let mut command = Command::new(program);
        command.args(args).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (mut child, deadline) = (command.spawn()?, Instant::now() + TIMEOUT);
        while child.try_wait()?.is_none() {
            if Instant::now() >= deadline {
                child.kill().and_then(|()| child.wait())?;
                return Err(Error::unexpected(format!("it did not end within {TIMEOUT:?}")));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let output = child.wait_with_output()?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}
