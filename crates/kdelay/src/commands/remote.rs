//! Calls a running service's API.
//!
//! Invariant: the token goes only to the address that the user gave.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use kdelay_protocol::UnixMillis;
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::http::{Response, StatusCode, header};
use ureq::{Agent, Body, RequestBuilder};

use super::output::Format;
use crate::clock;
use crate::config::{Token, TokenOptions};
use crate::http::ApiError;
use crate::http::wire::About;
use crate::http_client::{self, base_url};
use crate::tls;

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Args)]
#[command(next_help_heading = "Service")]
pub(crate) struct ServiceOptions {
    /// Any instance of the service
    #[arg(long, env = "KDELAY_URL", default_value = "http://127.0.0.1:9470")]
    #[arg(value_parser = base_url)]
    url: String,
    #[command(flatten)]
    token: TokenOptions,
    /// The PEM certificates that vouch for an https:// service [default: the system's]
    #[arg(long, env = "KDELAY_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct RemoteOptions {
    #[command(flatten)]
    pub(super) format: Format,
    #[command(flatten)]
    service: ServiceOptions,
    /// The intake, if the service has several
    #[arg(long, env = "KDELAY_INTAKE", value_name = "TOPIC")]
    intake: Option<String>,
}

impl ServiceOptions {
    pub(super) fn open(&self, intake: Option<String>) -> Result<Remote> {
        let token = self.token.or_environment()?;
        Ok(Remote {
            agent: tls::agent(self.tls_ca.as_deref())?,
            url: self.url.clone(),
            token,
            intake,
        })
    }
}

impl RemoteOptions {
    pub(super) fn open(&self) -> Result<Remote> {
        self.service.open(self.intake.clone())
    }
}

pub(super) struct Remote {
    agent: Agent,
    url: String,
    token: Option<Token>,
    intake: Option<String>,
}

impl Remote {
    pub(super) fn about(&self) -> Result<About> {
        self.get("service", &[])
    }

    /// This machine's time, moved as far as the service's clock has been.
    pub(super) fn now(&self) -> Result<UnixMillis> {
        Ok(clock::now().saturating_add(Duration::from_millis(self.about()?.clock_ahead_ms)))
    }

    /// Parameters that are `None` are left out.
    pub(super) fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        parameters: &[(&str, Option<String>)],
    ) -> Result<T> {
        let given = parameters.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        let request = self.agent.get(format!("{}/api/v1/{path}", self.url)).query_pairs(given);
        self.read(self.prepare(request).call())
    }

    pub(super) fn post<T: DeserializeOwned>(&self, path: &str, body: &impl Serialize) -> Result<T> {
        let request = self.agent.post(format!("{}/api/v1/{path}", self.url));
        self.read(self.prepare(request).send_json(body))
    }

    fn prepare<B>(&self, mut request: RequestBuilder<B>) -> RequestBuilder<B> {
        if let Some(intake) = &self.intake {
            request = request.query("intake", intake);
        }
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, token.bearer());
        }
        request.config().timeout_global(Some(TIMEOUT)).build()
    }

    fn read<T: DeserializeOwned>(
        &self,
        response: Result<Response<Body>, ureq::Error>,
    ) -> Result<T> {
        let url = &self.url;
        let (status, body) = response.and_then(http_client::read).map_err(|error| {
            let help = match error {
                ureq::Error::NativeTls(_) | ureq::Error::Tls(_) => {
                    "give --tls-ca, the certificate of the service's authority; --url must have a \
                     name that the service's certificate has, and https:// only if it has --tls-cert"
                }
                _ => "give --url, the address of a running kdelay",
            };
            anyhow!("no answer from {url}: {error}\n help: {help}")
        })?;
        let foreign = || format!("{url} answered {status}, but not as kdelay does; check --url");
        if status.is_success() {
            return serde_json::from_slice(&body).with_context(foreign);
        }
        let ApiError { error, .. } = serde_json::from_slice(&body).ok().with_context(foreign)?;
        if status == StatusCode::UNAUTHORIZED {
            bail!("{error}\n help: give the service's token by --token-file or KDELAY_TOKEN");
        }
        bail!("{error}")
    }
}
