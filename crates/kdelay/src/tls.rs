//! The certificates of HTTPS, which are read again when their files change.
//!
//! Invariant: files that cannot be used, such as a new certificate beside its old key, leave the
//! last good ones in use.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use openssl::asn1::Asn1Time;
use openssl::pkey::PKey;
use openssl::ssl::{SslAcceptor, SslMethod};
use openssl::x509::{X509, X509VerifyResult};
use parking_lot::RwLock;
use ureq::Agent;

use crate::http_client;

const CHECK_EVERY: Duration = Duration::from_secs(1);
const EXPIRY_METRIC: &str = "kdelay_tls_expiry_timestamp_seconds";

#[derive(Clone, Default)]
pub(crate) struct TlsFiles {
    /// The certificate chain and its key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
    pub(crate) ca: Option<PathBuf>,
}

/// What the files hold: the chain, the key and the authorities.
type Contents = [Option<Vec<u8>>; 3];

pub(crate) struct Tls(RwLock<Loaded>);

struct Loaded {
    /// `None` for plain HTTP.
    acceptor: Option<SslAcceptor>,
    /// For calls to the other instances.
    agent: Agent,
}

impl Tls {
    /// Reads the files, and goes on watching them.
    pub(crate) fn watch(files: TlsFiles) -> Result<Arc<Self>> {
        metrics::describe_gauge!(
            EXPIRY_METRIC,
            "When the certificate in use expires; 0 without HTTPS."
        );
        metrics::gauge!(EXPIRY_METRIC).set(0.0);
        let mut seen = files.read();
        let tls = Arc::new(Self(RwLock::new(Loaded::new(&seen)?)));
        if files.identity.is_none() && files.ca.is_none() {
            return Ok(tls);
        }
        let watched = Arc::clone(&tls);
        thread::Builder::new().name("certificates".into()).spawn(move || {
            loop {
                thread::sleep(CHECK_EVERY);
                let read = files.read();
                if read != seen {
                    seen = read;
                    watched.renew(&seen);
                }
            }
        })?;
        Ok(tls)
    }

    fn renew(&self, read: &Result<Contents, String>) {
        match Loaded::new(read) {
            Ok(loaded) => {
                *self.0.write() = loaded;
                tracing::info!("read the new certificates");
            }
            Err(error) => tracing::warn!("keeping the old certificates: {error:#}"),
        }
    }

    pub(crate) fn acceptor(&self) -> Option<SslAcceptor> {
        self.0.read().acceptor.clone()
    }

    pub(crate) fn agent(&self) -> Agent {
        self.0.read().agent.clone()
    }
}

impl TlsFiles {
    pub(crate) fn scheme(&self) -> &'static str {
        if self.identity.is_some() { "https" } else { "http" }
    }

    fn read(&self) -> Result<Contents, String> {
        let (cert, key) = self.identity.as_ref().map(|(cert, key)| (cert, key)).unzip();
        let read = |flag, path: Option<&PathBuf>| path.map(|path| read(flag, path)).transpose();
        Ok([
            read("--tls-cert", cert)?,
            read("--tls-key", key)?,
            read("--tls-ca", self.ca.as_ref())?,
        ])
    }
}

fn read(flag: &str, path: &Path) -> Result<Vec<u8>, String> {
    fs::read(path).map_err(|error| format!("cannot read {flag} {}: {error}", path.display()))
}

fn certificates(flag: &str, pem: &[u8]) -> Result<Vec<X509>> {
    let found = X509::stack_from_pem(pem).ok().filter(|found| !found.is_empty());
    found.with_context(|| {
        format!("{flag} holds no certificate; it must be PEM, with BEGIN CERTIFICATE")
    })
}

/// A client that trusts the certificates in this file, or else the system's.
pub(crate) fn agent(ca: Option<&Path>) -> Result<Agent> {
    let pem = ca.map(|path| read("--tls-ca", path)).transpose().map_err(anyhow::Error::msg)?;
    http_client::agent(pem.map(|pem| certificates("--tls-ca", &pem)).transpose()?)
}

impl Loaded {
    fn new(read: &Result<Contents, String>) -> Result<Self> {
        let [chain, key, ca] = read.clone().map_err(anyhow::Error::msg)?;
        let chain = chain.as_ref().map(|pem| certificates("--tls-cert", pem)).transpose()?;
        let is_root = |it: &&X509| it.issued(it) == X509VerifyResult::OK;
        let own_root = chain.as_ref().and_then(|chain| chain.last().filter(is_root)).cloned();
        let ca = ca.as_ref().map(|pem| certificates("--tls-ca", pem)).transpose()?;
        let agent = http_client::agent(ca.or(own_root.map(|root| vec![root])))?;
        let acceptor = chain.zip(key.as_ref()).map(|(chain, key)| acceptor(chain, key));
        Ok(Self { acceptor: acceptor.transpose()?, agent })
    }
}

fn acceptor(mut chain: Vec<X509>, key: &[u8]) -> Result<SslAcceptor> {
    // With no passphrase given, OpenSSL would ask the terminal for one.
    let key = PKey::private_key_from_pem_passphrase(key, b"").ok();
    let key =
        key.context("--tls-key holds no private key; it must be PEM, without a passphrase")?;
    let own = chain.remove(0);
    ensure!(
        own.public_key()?.public_eq(&key),
        "--tls-key is not the key of the first certificate in --tls-cert"
    );
    let mut builder = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    builder.set_certificate(&own).context("--tls-cert")?;
    builder.set_private_key(&key).context("--tls-key")?;
    chain.into_iter().try_for_each(|it| builder.add_extra_chain_cert(it)).context("--tls-cert")?;

    let expiry = Asn1Time::from_unix(0)?.diff(own.not_after())?;
    metrics::gauge!(EXPIRY_METRIC).set(f64::from(expiry.days) * 86_400.0 + f64::from(expiry.secs));
    Ok(builder.build())
}
