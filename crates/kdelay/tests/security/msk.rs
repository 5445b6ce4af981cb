//! Signing in as to MSK with IAM. The broker judges a token by its region and its session token;
//! the signature has a unit test.

use std::fs;
use std::path::Path;

use kdelay_testkit::{PASSWORD, Port, ServiceBuilder, now_millis, scratch_dir};

use crate::issuer::Issuer;
use crate::tokens::{JWT_HEADER, bearer_service, jwt, outlives_its_credentials, refused};
use crate::{KAFKA, assert_no_secret};

const WEB_IDENTITY: &str = "the-token-of-the-pod";

/// Sees none of the developer's AWS settings, and asks no metadata service.
fn with_iam(mut builder: ServiceBuilder, home: &Path) -> ServiceBuilder {
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("AWS_")) {
        builder = builder.without_env(&name);
    }
    (builder.args(["--auth", "aws-msk-iam"]).env("HOME", home.to_str().unwrap()))
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_REGION", "eu-west-1")
}

/// As EKS sets up a pod whose service account has a role.
fn with_role(builder: ServiceBuilder, home: &Path, sts: &Issuer) -> ServiceBuilder {
    fs::write(home.join("token"), WEB_IDENTITY).unwrap();
    with_iam(builder, home)
        .env("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/kdelay")
        .env("AWS_WEB_IDENTITY_TOKEN_FILE", home.join("token").to_str().unwrap())
        .env("AWS_ENDPOINT_URL_STS", &sts.url)
        .env("SSL_CERT_FILE", &KAFKA.certificate_file("ca.crt"))
}

fn role_credentials(lifetime: i64) -> String {
    let expires = jiff::Timestamp::from_second(now_millis() / 1000 + lifetime).unwrap();
    format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
         <AccessKeyId>AKIDKDELAYTEST</AccessKeyId><SecretAccessKey>{PASSWORD}</SecretAccessKey>\
         <SessionToken>{}</SessionToken><Expiration>{expires}</Expiration>\
         </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
        jwt(lifetime)
    )
}

#[test]
fn a_role_is_assumed_again_under_one_session_name_for_idle_and_busy_clients() {
    let ((scene, builder), home) = (bearer_service(), scratch_dir());
    let sts = Issuer::start(|_| (200, role_credentials(8)));
    let service = with_role(builder, home.path(), &sts).args(["--log-level", "trace"]).start();
    outlives_its_credentials(&scene, &service, 8);
    // The last is how a token begins, in base64.
    for secret in [PASSWORD, WEB_IDENTITY, JWT_HEADER, "AccessKeyId", "aHR0cHM6Ly9rYWZrYS"] {
        assert_no_secret(&service, secret);
    }
    let requests = sts.requests();
    assert!(requests.len() > 2);
    assert!(requests.iter().all(|it| it.contains(WEB_IDENTITY) && it.ends_with("Name=kdelay")));
}

#[test]
fn credentials_are_found_in_variables_profiles_and_a_process() {
    let ((_scene, builder), home) = (bearer_service(), scratch_dir());
    let (builder, aws, token) =
        (with_iam(builder, home.path()), home.path().join(".aws"), jwt(600));
    refused(&builder, &["no AWS credentials"]);

    fs::create_dir(&aws).unwrap();
    let keys = format!("aws_access_key_id=A\naws_secret_access_key=B\naws_session_token={token}\n");
    fs::write(aws.join("credentials"), format!("[keys]\n{keys}")).unwrap();
    let json = format!(
        r#"{{"Version":1,"AccessKeyId":"A","SecretAccessKey":"B","SessionToken":"{token}"}}"#
    );
    fs::write(aws.join("json"), json).unwrap();
    let config = format!("[profile process]\ncredential_process = cat {}/json\n", aws.display());
    fs::write(aws.join("config"), config).unwrap();
    let variables = builder.clone().env("AWS_ACCESS_KEY_ID", "A").env("AWS_SECRET_ACCESS_KEY", "B");
    for builder in [
        variables.clone().env("AWS_SESSION_TOKEN", &token),
        builder.clone().env("AWS_PROFILE", "keys"),
        builder.clone().env("AWS_PROFILE", "process"),
    ] {
        let (code, findings) = builder.doctor();
        assert_eq!(code, Some(0), "{findings}");
    }
    refused(&variables, &["Access denied"]);
    refused(&builder.without_env("AWS_REGION"), &["AWS_REGION"]);
}

#[test]
fn a_containers_role_is_used_past_a_proxy_but_never_in_place_of_a_source_that_is_half_set_up() {
    let ((_scene, builder), home, proxy) = (bearer_service(), scratch_dir(), Port::free());
    let credentials = format!(
        r#"{{"AccessKeyId":"A","SecretAccessKey":"B","Token":"{}","Expiration":"2999-01-01T00:00:00Z"}}"#,
        jwt(600)
    );
    let container = Issuer::plain(move |_| (200, credentials.clone()));
    let builder = (with_iam(builder, home.path()).without_env("NO_PROXY"))
        .env("HTTPS_PROXY", &format!("http://{proxy}"))
        .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &container.url);
    let (code, findings) = builder.clone().env("AWS_PROFILE", "").doctor();
    assert_eq!(code, Some(0), "{findings}");
    for name in ["AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_ROLE_ARN"] {
        refused(&builder.clone().env(name, "mistake"), &[name]);
    }
    fs::create_dir(home.path().join(".aws")).unwrap();
    let profile = "[default]\ncredential_process = sleep 30\n";
    fs::write(home.path().join(".aws/credentials"), profile).unwrap();
    refused(&builder, &["credential_process", "did not end"]);
}

#[test]
fn a_role_that_cannot_be_assumed_is_refused_with_the_cause() {
    let ((_scene, builder), home) = (bearer_service(), scratch_dir());
    let denial = "<ErrorResponse><Error><Code>AccessDenied</Code>\
                  <Message>Not authorized to assume it</Message></Error></ErrorResponse>";
    let sts = Issuer::start(move |_| (403, denial.into()));
    let builder = with_role(builder, home.path(), &sts);
    refused(&builder, &["AWS_ROLE_ARN", "Not authorized to assume it"]);
    refused(&builder.without_env("SSL_CERT_FILE"), &["AWS_ROLE_ARN", "certificate"]);
}
