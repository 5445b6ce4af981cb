//! The API's tokens, and the signatures that instances make with them.
//!
//! Invariant: a token is never printed, and is compared in constant time.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use hmac::{Hmac, KeyInit, Mac};
use serde::Serialize;
use sha2::Sha256;

use super::file::{ConfigFile, KeyValue};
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
        match (&self.token, &self.token_file) {
            (None, None) => Ok(None),
            (Some(_), Some(_)) => bail!("both a token and a token file are set; keep one"),
            (Some(token), None) => Token::new(token).map(Some),
            (None, Some(path)) => Token::new(&read_text(path).context("--token-file")?).map(Some),
        }
    }
}

/// What a token allows. Each role includes those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Role {
    Read,
    Write,
}

#[derive(Clone)]
pub(crate) struct NamedToken {
    pub(crate) name: Arc<str>,
    pub(crate) role: Role,
    pub(crate) token: Token,
}

impl NamedToken {
    /// That of `--token`, if any, and then those of the file's `[tokens.NAME]` tables.
    pub(super) fn all(file: &ConfigFile, given: Option<Token>) -> Result<Vec<Self>> {
        let given = given.map(|token| Self { name: "token".into(), role: Role::Write, token });
        let mut all = Vec::from_iter(given);
        for (name, entries) in &file.tokens {
            let new =
                Self::read(file, name, entries).with_context(|| format!("[tokens.{name}]"))?;
            if let Some(twin) =
                all.iter().find(|it| it.name == new.name || it.token.is(&new.token.0))
            {
                bail!(
                    "[tokens.{name}] has the name or the secret of {:?}; give each its own",
                    twin.name
                );
            }
            all.push(new);
        }
        Ok(all)
    }

    fn read(file: &ConfigFile, name: &str, entries: &[KeyValue]) -> Result<Self> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte);
        ensure!(
            (1..=64).contains(&name.len()) && name.bytes().all(is_legal),
            "name a token with 1 to 64 ASCII letters, digits, dots, underscores, hyphens or @"
        );
        let (mut role, mut token) = (None, None);
        for entry in entries {
            match (entry.key.as_str(), entry.value().trim().to_ascii_lowercase().as_str()) {
                ("role", "read") => role = Some(Role::Read),
                ("role", "write") => role = Some(Role::Write),
                ("role", _) => return Err(file.error(entry, "use read or write")),
                ("file", _) => token = Some(Token::new(&read_text(Path::new(&entry.value()))?)?),
                _ => return Err(file.error(entry, "no such key here; the keys are role and file")),
            }
        }
        Ok(Self {
            name: name.into(),
            role: role.context(r#"it has no role; add role = "read" or role = "write""#)?,
            token: token.context("it has no file; add the path of a file that holds the token")?,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Token(String);

impl Token {
    fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        ensure!(
            !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic()),
            "the token is empty, or has spaces or characters that an HTTP header cannot carry\n \
             help: make one for --token-file with `openssl rand -hex 32`"
        );
        Ok(Self(text.to_owned()))
    }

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
