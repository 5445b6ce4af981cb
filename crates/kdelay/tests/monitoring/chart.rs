//! The Helm chart, linted, rendered, and started as its pod would be.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::api_server::ApiServer;
use crate::cli_support::{column, items};
use crate::launch::{Launch, TOKEN};
use crate::{fails, read, succeeds, text, tool, yaml_documents};

const CHART: &str = "deploy/helm/kdelay --namespace shop";
const LEAST: &str =
    "--set image.repository=kdelay,kafka.brokers={kafka:9092},token.value=the-token";
const EVERYTHING: &str = "--values crates/kdelay/tests/monitoring/values.yaml \
                          --set-file prometheusRule.rules=deploy/prometheus/alerts.yml";

static CERTIFICATE: LazyLock<String> = LazyLock::new(|| {
    succeeds(&mut tool("openssl req -x509 -newkey ed25519 -nodes -subj /CN=ca -keyout /dev/null"))
});

struct Release(Vec<Value>);

impl Release {
    fn render(values: &str) -> Self {
        Self(yaml_documents(&succeeds(&mut tool(&format!("helm template a {CHART} {values}")))))
    }

    fn find(&self, kind: &str, name: &Value) -> Option<&Value> {
        self.0.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == *name)
    }

    fn spec(&self, kind: &str) -> &Value {
        &self.find(kind, &json!("a-kdelay")).unwrap_or_else(|| panic!("no {kind}"))["spec"]
    }

    fn volume_files(&self, volume: &Value) -> Vec<(String, String)> {
        let entries = |object: &Value| {
            let data = object["data"].as_object().unwrap().clone();
            data.into_iter().map(|(key, value)| (key, text(&value).to_owned()))
        };
        if let Some(map) = self.find("ConfigMap", &volume["configMap"]["name"]) {
            return entries(map).collect();
        }
        let name = &volume["secret"]["secretName"];
        let decode = |value| String::from_utf8(BASE64_STANDARD.decode(value).unwrap()).unwrap();
        match (self.find("Secret", name), name.as_str()) {
            (Some(secret), _) => entries(secret).map(|(key, value)| (key, decode(value))).collect(),
            (None, Some("my-token")) => vec![("token".into(), TOKEN.into())],
            (None, Some("my-kafka-user")) => vec![("password".into(), "secret".into())],
            (None, Some("my-cluster-ca-cert")) => vec![("ca.crt".into(), CERTIFICATE.clone())],
            _ => Vec::new(),
        }
    }

    /// What the kubelet would make of the second pod.
    fn launch(&self) -> Launch {
        let set = self.spec("StatefulSet");
        let pod = &set["template"]["spec"];
        let container = &pod["containers"][0];
        let mut launch = Launch::default();
        for variable in items(&container["env"]) {
            let is_name = variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.name";
            let value = if is_name { "a-kdelay-1" } else { text(&variable["value"]) };
            launch.env.insert(text(&variable["name"]).into(), value.into());
        }
        for arg in items(&container["args"]) {
            let expand = |arg: String, (name, value): (&String, &String)| {
                arg.replace(&format!("$({name})"), value)
            };
            launch.args.push(launch.env.iter().fold(text(arg).to_owned(), expand));
        }
        for mount in items(&container["volumeMounts"]) {
            let volume = items(&pod["volumes"]).iter().find(|it| it["name"] == mount["name"]);
            let is_claimed = set["volumeClaimTemplates"][0]["metadata"]["name"] == mount["name"];
            assert!(volume.is_some() != is_claimed, "{mount} needs exactly one volume");
            for (key, content) in volume.into_iter().flat_map(|it| self.volume_files(it)) {
                launch.files.insert(format!("{}/{key}", text(&mount["mountPath"])), content);
            }
        }
        launch
    }
}

fn selects(selector: &Value, labels: &Value) -> bool {
    selector.as_object().unwrap().iter().all(|(key, value)| labels[key] == *value)
}

#[test]
fn the_chart_passes_lint_and_names_this_version() {
    for values in [LEAST, EVERYTHING] {
        succeeds(&mut tool(&format!("helm lint --strict {CHART} {values}")));
    }
    let chart = &yaml_documents(&read("deploy/helm/kdelay/Chart.yaml"))[0];
    assert_eq!(chart["appVersion"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn a_pod_starts_with_its_token_and_an_address_of_its_own() {
    for values in [LEAST, EVERYTHING] {
        let release = Release::render(values);
        let peers = &release.spec("StatefulSet")["serviceName"];
        let service = &release.find("Service", peers).unwrap()["spec"];
        assert_eq!(service["clusterIP"], "None");
        assert_eq!(service["publishNotReadyAddresses"], true);
        let url = format!("http://a-kdelay-1.{}.shop.svc:9470", text(peers));
        let log = release.launch().check();
        assert!(log.contains(&url), "{log}");
    }
}

#[test]
fn values_reach_the_pod_as_they_were_written() {
    let launch = Release::render(EVERYTHING).launch();
    assert_eq!(launch.env["KDELAY_BROKERS"], "kafka-1:9093,kafka-2:9093");
    assert_eq!(launch.env["KDELAY_X_SOCKET_SEND_BUFFER_BYTES"], "4000000");
    assert_eq!(launch.files[&launch.env["KDELAY_XFILE_SASL_PASSWORD"]], "secret");
    assert!(launch.files[&launch.env["KDELAY_CONFIG"]].contains("max-pending = 10000000\n"));
}

#[test]
fn a_pod_gets_its_ca_its_role_and_the_user_that_the_cluster_assigns() {
    let pod = |release: &Release| release.spec("StatefulSet")["template"]["spec"].clone();
    let (least, everything) = (Release::render(LEAST), Release::render(EVERYTHING));
    let launch = everything.launch();
    assert_eq!(launch.files[&launch.env["KDELAY_X_SSL_CA_LOCATION"]], *CERTIFICATE);
    let account = everything.find("ServiceAccount", &pod(&everything)["serviceAccountName"]);
    assert_eq!(
        account.unwrap()["metadata"]["annotations"]["eks.amazonaws.com/role-arn"],
        "my-role"
    );
    for id in ["runAsUser", "runAsGroup", "fsGroup"] {
        assert_eq!(pod(&least)["securityContext"][id], 10001);
        assert_eq!(pod(&everything)["securityContext"][id], Value::Null);
    }

    let own = Release::render(&format!("{LEAST},serviceAccountName=mine,kafka.auth=aws-msk-iam"));
    assert_eq!([&least, &own].map(|it| pod(it)["serviceAccountName"].clone()), ["", "mine"]);
    assert!(own.0.iter().all(|it| it["kind"] != "ServiceAccount"));
    assert_eq!(own.launch().env["KDELAY_AUTH"], "aws-msk-iam");
}

#[test]
fn an_api_server_takes_every_object_and_the_pod_as_restricted() {
    let server = ApiServer::start();
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    for (namespace, values) in [("least", LEAST), ("everything", EVERYTHING)] {
        let metadata = json!({"name": namespace, "labels": labels});
        let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        assert_eq!(server.create(None, &object), Ok(()));
        let release = Release::render(values);
        // The Prometheus operator defines those.
        for object in release.0.iter().filter(|it| it["apiVersion"] != "monitoring.coreos.com/v1") {
            assert_eq!(server.create(Some(namespace), object), Ok(()));
        }

        // As the StatefulSet's controller would make it.
        let set = release.spec("StatefulSet");
        let mut pod = set["template"].clone();
        (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
        pod["metadata"]["name"] = json!("a-kdelay-0");
        if let Some(name) = set["volumeClaimTemplates"][0]["metadata"]["name"].as_str() {
            let claim = json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
            pod["spec"]["volumes"].as_array_mut().unwrap().push(claim);
        }
        assert_eq!(server.create(Some(namespace), &pod), Ok(()));

        pod["spec"]["securityContext"]["runAsUser"] = json!(0);
        assert!(server.create(Some(namespace), &pod).unwrap_err().contains("restricted"));
        pod["spec"]["misspelt"] = json!(true);
        assert!(server.create(Some(namespace), &pod).unwrap_err().contains("misspelt"));
    }
}

#[test]
fn selectors_find_the_pods_and_prometheus_scrapes_each_once() {
    let release = Release::render(EVERYTHING);
    let pod_labels = &release.spec("StatefulSet")["template"]["metadata"]["labels"];
    for kind in ["StatefulSet", "PodDisruptionBudget"] {
        assert!(selects(&release.spec(kind)["selector"]["matchLabels"], pod_labels), "{kind}");
    }
    let services = release.0.iter().filter(|it| it["kind"] == "Service");
    assert!(services.clone().all(|it| selects(&it["spec"]["selector"], pod_labels)));

    let monitor = release.spec("ServiceMonitor");
    let scraped: Vec<_> = services
        .map(|service| &service["metadata"])
        .filter(|it| selects(&monitor["selector"]["matchLabels"], &it["labels"]))
        .collect();
    assert_eq!(column(scraped.clone(), "name"), ["a-kdelay-peers"]);
    assert_eq!(scraped[0]["labels"][text(&monitor["jobLabel"])], "kdelay");
    let alerts = yaml_documents(&read("deploy/prometheus/alerts.yml"));
    assert_eq!(*release.spec("PrometheusRule"), alerts[0]);
}

#[test]
fn a_missing_value_is_refused_by_name() {
    for (change, named) in [
        ("image.repository=", "image.repository"),
        ("kafka.brokers=null", "kafka.brokers"),
        ("token.value=", "token.existingSecret"),
        ("token.existingSecret=both", "token.existingSecret"),
        ("kafka.secretProperties.a=b", "kafka.existingSecret"),
        ("kafka.caSecret=a", "kafka.caSecret.name"),
        ("serviceAccount.name=a", "serviceAccountName"),
        ("serviceAccount.annotations.a=b", "serviceAccount.create"),
        (r"'kafka.caSecret.name=a,kafka.properties.ssl\.ca\.location=b'", "kafka.caSecret"),
    ] {
        let error = fails(&mut tool(&format!("helm template a {CHART} {LEAST} --set {change}")));
        assert!(error.contains(named), "{change}: {error}");
    }
}

#[test]
fn a_certificate_turns_the_pod_its_probes_and_its_scrapes_to_https() {
    let release = Release::render(&format!(
        "{LEAST} --set tls.existingSecret=my-tls,serviceMonitor.enabled=true"
    ));
    let (launch, pod) = (release.launch(), &release.spec("StatefulSet")["template"]["spec"]);
    assert_eq!(launch.args[1], "--advertise-url=https://a-kdelay-1.a-kdelay-peers.shop.svc:9470");
    assert_eq!(launch.env["KDELAY_TLS_CA"], "/etc/kdelay/tls/ca.crt");
    assert_eq!(pod["containers"][0]["readinessProbe"]["httpGet"]["scheme"], "HTTPS");
    assert!(items(&pod["volumes"]).iter().any(|it| it["secret"]["secretName"] == "my-tls"));
    let scrape = &release.spec("ServiceMonitor")["endpoints"][0];
    assert_eq!(scrape["tlsConfig"]["ca"]["secret"], json!({"name": "my-tls", "key": "ca.crt"}));
}
