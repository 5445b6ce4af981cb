//! A Kubernetes API server and its etcd, on loopback, with no controllers and no nodes.

use std::fs;

use kdelay_testkit::{PATIENCE, Port, Process, eventually, scratch_dir};
use serde_json::Value;
use tempfile::TempDir;
use ureq::tls::{Certificate, RootCerts, TlsConfig, TlsProvider};

use crate::{succeeds, text, tool};

const AUTHORIZATION: (&str, &str) = ("authorization", "Bearer the-admin");

pub(crate) struct ApiServer {
    agent: ureq::Agent,
    url: String,
    _processes: [Process; 2],
    _ports: [Port; 3],
    _dir: TempDir,
}

impl ApiServer {
    pub(crate) fn start() -> Self {
        let (dir, ports) = (scratch_dir(), [(); 3].map(|()| Port::free()));
        let [https, clients, peers] = &ports;
        let in_dir = |line: &str| {
            let mut command = tool(line);
            command.current_dir(&dir);
            command
        };
        succeeds(&mut in_dir(
            "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=api -keyout key -out cert \
             -addext subjectAltName=IP:127.0.0.1",
        ));
        fs::write(dir.path().join("tokens"), "the-admin,admin,1,system:masters\n").unwrap();
        let etcd = format!(
            "etcd --listen-client-urls http://{clients} --advertise-client-urls http://{clients} \
             --listen-peer-urls http://{peers} --initial-advertise-peer-urls http://{peers} \
             --initial-cluster default=http://{peers}"
        );
        // Without controllers, a namespace gets no default service account.
        let server = format!(
            "kube-apiserver --etcd-servers http://{clients} --secure-port {} \
             --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none \
             --tls-cert-file cert --tls-private-key-file key --token-auth-file tokens \
             --service-account-issuer test --service-account-key-file key \
             --service-account-signing-key-file key --service-cluster-ip-range 10.0.0.0/24 \
             --disable-admission-plugins ServiceAccount",
            https.address().port()
        );
        let mut processes = [("etcd", etcd), ("kube-apiserver", server)]
            .map(|(name, line)| Process::spawn(name, in_dir(&line)));

        let root = Certificate::from_pem(&fs::read(dir.path().join("cert")).unwrap()).unwrap();
        let tls = TlsConfig::builder().provider(TlsProvider::NativeTls);
        let tls = tls.root_certs(RootCerts::new_with_certs(&[root])).build();
        let config = ureq::Agent::config_builder().tls_config(tls).proxy(None);
        let config = config.http_status_as_error(false).timeout_global(Some(PATIENCE));
        let (agent, url) = (ureq::Agent::from(config.build()), format!("https://{https}"));
        eventually(2 * PATIENCE, "the API server to be ready", || {
            assert!(processes.iter_mut().all(|it| it.exit_status().is_none()));
            let request =
                agent.get(format!("{url}/readyz")).header(AUTHORIZATION.0, AUTHORIZATION.1);
            request.call().is_ok_and(|response| response.status() == 200)
        });
        Self { agent, url, _processes: processes, _ports: ports, _dir: dir }
    }

    /// An unknown field is an error, and so is a warning.
    pub(crate) fn create(&self, namespace: Option<&str>, object: &Value) -> Result<(), String> {
        let version = text(&object["apiVersion"]);
        let root = if version == "v1" { "api" } else { "apis" };
        let scope = namespace.map(|name| format!("namespaces/{name}/")).unwrap_or_default();
        let kind = text(&object["kind"]).to_lowercase();
        let url = format!("{}/{root}/{version}/{scope}{kind}s?fieldValidation=Strict", self.url);
        let request = self.agent.post(url).header(AUTHORIZATION.0, AUTHORIZATION.1);
        let mut response = request.send_json(object).unwrap();
        match (response.status().as_u16(), response.headers().get("warning")) {
            (201, None) => Ok(()),
            (201, Some(warning)) => Err(format!("{kind}: {warning:?}")),
            _ => Err(response.body_mut().read_to_string().unwrap()),
        }
    }
}
