//! Finds AWS credentials where AWS's own tools look for them.
//!
//! Invariant: a source that is set up, even in part, and gives nothing is an error. The next one
//! would be another principal, as when a pod falls back on its node's role.

use std::collections::HashMap;
use std::error::Error as _;

use pollster::block_on;
use reqsign_aws_core::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, DefaultCredentialProvider,
    ECSCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider, SharedConfig,
};
use reqsign_core::{Context, ProvideCredential, StaticEnv};
use reqsign_crypto_rustcrypto::RustCryptoProvider;

use super::aws_io::BlockingIo;

const NOT_FOUND: &str = "no AWS credentials were found in the environment, a profile, a web \
                         identity token, a container's role or an EC2 instance's role";

/// A variable that has given no credentials, and what is then wrong.
const UNUSED: [(&str, &str); 5] = [
    ("AWS_ACCESS_KEY_ID", "is set without AWS_SECRET_ACCESS_KEY"),
    ("AWS_SECRET_ACCESS_KEY", "is set without AWS_ACCESS_KEY_ID"),
    ("AWS_ROLE_ARN", "is set without AWS_WEB_IDENTITY_TOKEN_FILE"),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "is set without AWS_ROLE_ARN"),
    ("AWS_PROFILE", "names a profile that is missing or has no credentials"),
];

pub(super) struct CredentialChain(Context);

impl CredentialChain {
    pub(super) fn new(region: &str) -> Self {
        let defaults = [
            ("AWS_REGION", region),
            ("AWS_STS_REGIONAL_ENDPOINTS", "regional"),
            // The name is part of the principal, and a connection may not change that.
            ("AWS_ROLE_SESSION_NAME", "kdelay"),
        ];
        let mut envs = HashMap::from(defaults.map(|(name, value)| (name.into(), value.into())));
        let given = std::env::vars_os().filter(|(_, value)| !value.is_empty());
        envs.extend(
            given.filter_map(|(k, v)| Some((k.into_string().ok()?, v.into_string().ok()?))),
        );
        let io = BlockingIo::new();
        let context = Context::new()
            .with_env(StaticEnv { home_dir: std::env::home_dir(), envs })
            .with_crypto(RustCryptoProvider::new())
            .with_file_read(io.clone())
            .with_command_execute(io.clone())
            .with_http_send(io);
        Self(context)
    }

    pub(super) fn resolve(&self) -> Result<Credential, String> {
        let found = (self.keys_or_profile().or_else(|| self.web_identity()))
            .or_else(|| self.process())
            .or_else(|| self.unused_variable().map(Err))
            .or_else(|| self.ask(ECSCredentialProvider::new(), "the container's AWS role failed"))
            .or_else(|| self.ask(IMDSv2CredentialProvider::new(), NOT_FOUND));
        found.unwrap_or_else(|| Err(NOT_FOUND.into()))
    }

    fn keys_or_profile(&self) -> Option<Result<Credential, String>> {
        let local = DefaultCredentialProvider::builder().no_web_identity().no_process();
        self.ask(local.no_ecs().no_imds().build(), "the AWS profile failed")
    }

    fn web_identity(&self) -> Option<Result<Credential, String>> {
        let provider = AssumeRoleWithWebIdentityCredentialProvider::new();
        self.ask(provider, "the role of AWS_ROLE_ARN cannot be assumed")
    }

    /// The provider would look in only one of the profile's two files.
    fn process(&self) -> Option<Result<Credential, String>> {
        let profile = match block_on(SharedConfig::new().load(&self.0)) {
            Ok(profile) => profile,
            Err(error) => return Some(Err(format!("the AWS profile failed: {error}"))),
        };
        let provider =
            ProcessCredentialProvider::new().with_command(profile.get("credential_process")?);
        self.ask(provider, "the AWS profile's credential_process failed")
    }

    fn unused_variable(&self) -> Option<String> {
        let (name, problem) = UNUSED.iter().find(|(name, _)| self.0.env_var(name).is_some())?;
        Some(format!("{name} {problem}"))
    }

    /// `None` if the source is not set up.
    fn ask(
        &self,
        provider: impl ProvideCredential<Credential = Credential>,
        failure: &str,
    ) -> Option<Result<Credential, String>> {
        let answer = block_on(provider.provide_credential(&self.0)).transpose()?;
        Some(answer.map_err(|error| {
            let source = error.source().map(|source| format!(": {source}"));
            format!("{failure}: {error}{}", source.unwrap_or_default())
        }))
    }
}
