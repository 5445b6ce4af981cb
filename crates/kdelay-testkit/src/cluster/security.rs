//! The secure listeners: their certificates, and the settings on both sides.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::java::run_to_success;
use crate::seconds;

/// Whom every authenticated [`Access`] logs in as. It has no rights until granted some.
pub const USER: &str = "kdelay";
/// The SASL password of [`USER`].
pub const PASSWORD: &str = "correct-horse-battery";

pub(super) const LISTENERS: [(&str, &str); 4] =
    [("TLS", "SSL"), ("MTLS", "SSL"), ("SASL", "SASL_PLAINTEXT"), ("SASLTLS", "SASL_SSL")];

/// A way into a secure cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Encrypted but anonymous. Like the test's own plaintext clients, it is exempt from ACLs.
    Tls,
    MutualTls,
    /// SASL PLAIN over TLS.
    SaslPlain,
    /// SCRAM-SHA-256 without TLS.
    SaslScram256,
    /// SCRAM-SHA-512 over TLS.
    SaslScram512,
}

impl Access {
    pub const ALL: [Self; 5] =
        [Self::Tls, Self::MutualTls, Self::SaslPlain, Self::SaslScram256, Self::SaslScram512];

    pub(super) fn listener(self) -> &'static str {
        match self {
            Self::Tls => "TLS",
            Self::MutualTls => "MTLS",
            Self::SaslScram256 => "SASL",
            Self::SaslPlain | Self::SaslScram512 => "SASLTLS",
        }
    }

    pub(super) fn client_properties(self, dir: &Path) -> Vec<(&'static str, String)> {
        let file = |name| dir.join(name).display().to_string();
        let (protocol, mechanism) = match self {
            Self::Tls | Self::MutualTls => ("ssl", None),
            Self::SaslPlain => ("sasl_ssl", Some("PLAIN")),
            Self::SaslScram256 => ("sasl_plaintext", Some("SCRAM-SHA-256")),
            Self::SaslScram512 => ("sasl_ssl", Some("SCRAM-SHA-512")),
        };
        let mut properties = vec![("security.protocol", protocol.to_owned())];
        if protocol.ends_with("ssl") {
            properties.push(("ssl.ca.location", file("ca.crt")));
        }
        if self == Self::MutualTls {
            properties.push(("ssl.certificate.location", file("client.crt")));
            properties.push(("ssl.key.location", file("client.key")));
        }
        if let Some(mechanism) = mechanism {
            properties.push(("sasl.mechanism", mechanism.to_owned()));
            properties.push(("sasl.username", USER.to_owned()));
            properties.push(("sasl.password", PASSWORD.to_owned()));
        }
        properties
    }
}

pub(super) fn create_certificates(dir: &Path) -> Result<()> {
    let leaf = "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE \
                -addext subjectAltName=IP:127.0.0.1,DNS:localhost";
    for (file, name, signing) in
        [("ca", "test-ca", ""), ("broker", "broker", leaf), ("client", USER, leaf)]
    {
        let args = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30 \
             -subj /CN={name} -keyout {file}.key -out {file}.crt {signing}"
        );
        let mut openssl = Command::new("openssl");
        openssl.current_dir(dir).args(args.split_whitespace());
        run_to_success("openssl", openssl, seconds(60))?;
    }
    let key_store = [fs::read(dir.join("broker.key"))?, fs::read(dir.join("broker.crt"))?];
    Ok(fs::write(dir.join("broker.pem"), key_store.concat())?)
}

pub(super) fn broker_properties(dir: &Path) -> String {
    let dir = dir.display();
    let mut properties = format!(
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer\n\
         super.users=User:ANONYMOUS\n\
         ssl.keystore.type=PEM\nssl.keystore.location={dir}/broker.pem\n\
         ssl.truststore.type=PEM\nssl.truststore.location={dir}/ca.crt\n\
         ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/\n\
         listener.name.mtls.ssl.client.auth=required\n\
         sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512\n"
    );
    let plain = format!("plain.PlainLoginModule required user_{USER}=\"{PASSWORD}\"");
    let scram = "scram.ScramLoginModule required";
    for listener in ["sasl", "sasltls"] {
        for (mechanism, module) in
            [("plain", &*plain), ("scram-sha-256", scram), ("scram-sha-512", scram)]
        {
            properties += &format!(
                "listener.name.{listener}.{mechanism}.sasl.jaas.config=\
                 org.apache.kafka.common.security.{module};\n"
            );
        }
    }
    properties
}

/// Arguments to the storage tool that create the SCRAM credentials.
pub(super) fn format_args() -> Vec<String> {
    let credential = |bits| format!("SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]");
    vec!["--add-scram".into(), credential(256), "--add-scram".into(), credential(512)]
}
