//! The API across three instances on real Kafka.

mod cli_support;

use std::io::Read;
use std::net::TcpListener;
use std::thread;

use cli_support::{Api, BINARY, Run, column, items, kdelay};
use kdelay_testkit::{Cluster, Record, Service, eventually, seconds, unique_name};
use serde_json::{Value, json};

const TOKEN: &str = "a-token-for-tests";
const PARTITIONS: usize = 6;
const COUNT: usize = 60;

/// Three instances, with messages `m0`, `m1`, ... an hour apart and dealt out to the partitions.
struct Trio {
    services: Vec<Service>,
    apis: Vec<Api>,
    target: String,
}

impl Trio {
    fn start(flags: &[&str]) -> Self {
        let kafka = Cluster::shared();
        let (intake, target) = (unique_name("delay"), unique_name("orders"));
        kafka.admin().create_topic(&target, 1);
        let builder = Service::builder(BINARY, &kafka.bootstrap(), &intake)
            .args(["--partitions", &PARTITIONS.to_string()])
            .args(flags.iter().copied())
            .env("KDELAY_TOKEN", TOKEN);
        let mut services: Vec<_> = (0..3).map(|_| builder.spawn()).collect();
        services.iter_mut().for_each(|service| service.wait_until_ready(seconds(90)));
        let api = |service: &Service| Api { url: service.url(), token: Some(TOKEN.to_owned()) };
        let apis: Vec<_> = services.iter().map(api).collect();
        eventually(seconds(90), "two partitions each", || {
            apis.iter().map(|api| api.get("/stats")).all(|stats| {
                let shares = items(&stats["instances"]).iter();
                let shares: Vec<_> = shares.map(|it| items(&it["partitions"]).len()).collect();
                stats["complete"] == true && shares == [2, 2, 2]
            })
        });

        kafka.producer().send_all((0..COUNT).map(|n| {
            let request =
                Record::to(&intake).partition((n % PARTITIONS) as i32).value(n.to_string());
            let request =
                request.header("delay-target", &target).header("delay-id", format!("m{n}"));
            request.header("delay-for", format!("{}m", 60 * n + 30))
        }));
        apis[0].wait_for_pending(COUNT as u64);
        Self { services, apis, target }
    }

    fn name(&self, n: usize) -> Value {
        json!({"id": format!("m{n}"), "target": self.target})
    }

    fn partitions_of(&self, instance: usize) -> Value {
        let stats = self.apis[instance].get("/stats");
        let mut instances = items(&stats["instances"]).iter();
        instances.find(|it| it["url"] == self.apis[instance].url).unwrap()["partitions"].clone()
    }

    fn cli(&self, line: &str) -> cli_support::Ran {
        kdelay(line).env("KDELAY_URL", &self.apis[0].url).env("KDELAY_TOKEN", TOKEN).run()
    }
}

fn all_ids(api: &Api) -> Vec<String> {
    let (mut ids, mut after) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("/messages?limit=7{after}"));
        assert_eq!(page["complete"], true);
        ids.extend(column(items(&page["messages"]), "id"));
        let Some(next) = page["next"].as_str() else { return ids };
        after = format!("&{}", serde_urlencoded::to_string([("after", next)]).unwrap());
    }
}

#[test]
fn any_instance_answers_and_acts_for_the_whole_cluster() {
    let trio = Trio::start(&[]);
    let (target, [first, second, third]) = (&trio.target, &trio.apis[..]) else { panic!() };
    for api in &trio.apis {
        assert_eq!(all_ids(api), (0..COUNT).map(|n| format!("m{n}")).collect::<Vec<_>>());
        let timeline = api.get("/timeline?bucket_ms=36000000&buckets=2");
        assert_eq!((&timeline["buckets"], &timeline["after"]), (&json!([10, 10]), &json!(40)));
        assert_eq!(api.get("/stats")["counters"]["scheduled"], COUNT);
        let listed = api.get("/messages?id_prefix=m1&limit=8");
        assert_eq!(
            column(items(&listed["messages"]), "partition"),
            "1 4 5 0 1 2 3 4".split(' ').collect::<Vec<_>>()
        );
        assert_eq!(api.get("/count?id_prefix=m1")["matched"], 11);
    }

    // One message of each partition, so that every instance is the holder in turn.
    for n in 0..PARTITIONS {
        assert_eq!(first.get(&format!("/lookup?id=m{n}"))["messages"][0]["partition"], n);
        assert_eq!(third.post("/pause", trio.name(n))["outcome"], "paused");
        assert_eq!(first.post("/cancel", trio.name(n))["outcome"], "cancelled");
        assert_eq!(second.post("/cancel", trio.name(n))["outcome"], "not-pending");
    }
    for n in 0..20 {
        let id = format!("fresh{n}");
        first.post("/messages", json!({"id": id, "target": target, "for": "1h", "key": n}));
        let cancel = third.post("/cancel", json!({"id": id, "target": target}));
        assert_eq!(cancel["outcome"], "cancelled", "a cancel right behind its message");
    }

    second.post("/pause", json!({"target": target}));
    for n in PARTITIONS..2 * PARTITIONS {
        let mut soon = trio.name(n);
        soon["for"] = json!("2s");
        assert_eq!(third.post("/reschedule", soon)["outcome"], "rescheduled");
    }
    eventually(seconds(30), "all to be overdue", || {
        first.get("/timeline")["before"] == PARTITIONS
            && first.get("/stats")["targets"][0]["overdue_ms"].as_u64() > Some(1000)
    });
    assert_eq!(first.get("/stats")["counters"]["delivered"], 0);
    third.post("/resume", json!({"target": target}));
    assert_eq!(first.post("/deliver-now", trio.name(59))["outcome"], "rescheduled");
    Cluster::shared().collect(&[target]).wait_for(PARTITIONS + 1, seconds(30));
    let trace = second.get("/trace?id=m59");
    assert_eq!(column(items(&trace["events"]), "event"), ["scheduled", "rescheduled", "delivered"]);
}

#[test]
fn with_one_instance_down_answers_say_what_is_missing() {
    // Long enough for the others to go on believing in the dead one.
    let mut trio = Trio::start(&["--session-timeout", "5m"]);
    let missing = trio.partitions_of(2);
    let lost = missing[0].as_u64().unwrap() as usize;
    let kept = trio.partitions_of(1)[0].as_u64().unwrap() as usize;
    trio.services[2].kill();

    let api = &trio.apis[0];
    for path in ["/stats", "/messages", "/timeline", "/count", &format!("/lookup?id=m{lost}")] {
        let answer = api.get(path);
        assert_eq!((&answer["complete"], &answer["missing_partitions"]), (&json!(false), &missing));
    }
    let mut states = column(items(&api.get("/stats")["instances"]), "state");
    states.sort();
    assert_eq!(states, ["ready", "ready", "unreachable"]);
    assert!(api.get("/stats")["partitions"][lost]["pending"].is_null());
    assert_eq!(trio.cli("ls --all --json").exits(4).says("incomplete").lines().len(), 40);
    trio.cli(&format!("get m{lost}")).exits(4).hides("not pending");
    assert_eq!(api.post("/cancel", trio.name(kept))["outcome"], "cancelled");
    let (status, answer) = api.call("POST", "/cancel", Some(&trio.name(lost)));
    assert_eq!((status, &answer["outcome"]), (202, &json!("unconfirmed")));

    let (status, cancel) = api.call("POST", "/cancel-matching", Some(&json!({"id_prefix": "m1"})));
    assert_eq!((status, &cancel["waiting_partitions"]), (202, &missing));

    // Whoever has the dead instance's address now must not learn the token.
    let heir = TcpListener::bind(trio.apis[2].url.trim_start_matches("http://")).unwrap();
    let heard = thread::spawn(move || {
        let mut heard = String::new();
        heir.accept().unwrap().0.read_to_string(&mut heard).map(|_| heard).unwrap()
    });
    assert_eq!(api.get("/stats")["complete"], false);
    let heard = heard.join().unwrap();
    assert!(heard.contains("Kdelay-Peer") && !heard.contains(TOKEN), "{heard}");
    // Nor is what it heard of any use with another instance.
    let (head, body) = heard.split_once("\r\n\r\n").unwrap();
    let proof = head.lines().find_map(|line| line.strip_prefix("authorization: ")).unwrap();
    let replay = |body: &str| {
        api.raw("POST", "/peer/v1/status", &[("authorization", proof)], body).unwrap().status()
    };
    assert_eq!(replay(body), 400);
    assert_eq!(replay(&body.replace("status", "list")), 401);

    // The unconfirmed cancels take effect once their partitions are served again.
    trio.services[2].restart();
    let is_left = |&n: &usize| n != lost && n != kept && !n.to_string().starts_with('1');
    trio.apis[0].wait_for_pending((0..COUNT).filter(is_left).count() as u64);
    assert!(!all_ids(&trio.apis[1]).contains(&format!("m{lost}")));
}

#[test]
fn after_a_takeover_answers_are_whole_again() {
    let mut trio = Trio::start(&[]);
    trio.services[1].kill();
    trio.apis[0].wait_for_pending(COUNT as u64);
    trio.apis[2].wait_for_pending(COUNT as u64);
    assert_eq!(all_ids(&trio.apis[2]).len(), COUNT);
}
