//! The API token, and the signatures that instances make with it.
//!
//! Invariant: a token is never printed, and is compared in constant time.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::text::read_text;

#[derive(Args, Clone)]
pub(crate) struct TokenOptions {
    /// The API's bearer token. Other users of this machine can see a flag, so prefer the variable
    /// or a file [env: KDELAY_TOKEN]
    #[arg(long)]
    pub(super) token: Option<String>,
    /// A file that holds the token [env: KDELAY_TOKEN_FILE]
    #[arg(long, value_name = "FILE")]
    pub(super) token_file: Option<PathBuf>,
}

impl TokenOptions {
    /// The token from these flags, else from the environment. The variables are read here rather
    /// than by clap, so that either flag overrides either variable.
    pub(crate) fn or_environment(&self) -> Result<Option<Token>> {
        if let Some(token) = self.read()? {
            return Ok(Some(token));
        }
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let token = variable("KDELAY_TOKEN").map(|token| token.to_string_lossy().into_owned());
        Self { token, token_file: variable("KDELAY_TOKEN_FILE").map(PathBuf::from) }.read()
    }

    pub(super) fn read(&self) -> Result<Option<Token>> {
        let text = match (&self.token, &self.token_file) {
            (None, None) => return Ok(None),
            (Some(_), Some(_)) => bail!("both a token and a token file are set; keep one"),
            (Some(token), None) => token.clone(),
            (None, Some(path)) => read_text(path).context("--token-file")?,
        };
        let text = text.trim();
        ensure!(
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token is empty, or has spaces or characters that an HTTP header cannot carry\n \
             help: make one for --token-file with `openssl rand -hex 32`"
        );
        Ok(Some(Token(text.to_owned())))
    }
}

#[derive(Clone)]
pub(crate) struct Token(String);

impl Token {
    pub(crate) fn bearer(&self) -> String {
        format!("Bearer {}", self.0)
    }

    pub(crate) fn is(&self, offered: &str) -> bool {
        self.verify(offered.as_bytes(), &self.sign(self.0.as_bytes()))
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Vec<u8> {
        self.mac(message).finalize().into_bytes().to_vec()
    }

    pub(crate) fn verify(&self, message: &[u8], signature: &[u8]) -> bool {
        self.mac(message).verify_slice(signature).is_ok()
    }

    fn mac(&self, message: &[u8]) -> Hmac<Sha256> {
        let mac = Hmac::new_from_slice(self.0.as_bytes()).expect("HMAC takes a key of any length");
        mac.chain_update(message)
    }
}
