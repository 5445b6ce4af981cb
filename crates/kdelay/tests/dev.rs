//! `kdelay dev` and `kdelay advance`.

mod cli_support;

use std::io::{Read, Write};
use std::net::TcpStream;

use cli_support::{Dev, Run, column, kdelay};
use kdelay_testkit::rdkafka::admin::{AdminClient, AdminOptions};
use kdelay_testkit::rdkafka::client::DefaultClientContext;
use kdelay_testkit::rdkafka::consumer::{BaseConsumer, Consumer};
use kdelay_testkit::rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use kdelay_testkit::{Admin, PATIENCE, Port, Received, Record, fastrand, now_millis};
use serde_json::json;

const HOUR: i64 = 3_600_000;
const DAY: i64 = 24 * HOUR;

fn request(delay: &str) -> Record {
    Record::to("delay").header("delay-target", "t").header("delay-for", delay).value(delay)
}

/// All that the topic holds now, with no wait for more.
fn delivered(dev: &Dev) -> Vec<Received> {
    let collector = dev.collect("t");
    collector.catch_up(PATIENCE);
    collector.records()
}

fn sent_at(delivery: &Received) -> i64 {
    let source = delivery.header("delayed-source").unwrap();
    source.split(['@', '#']).nth(1).unwrap().parse().unwrap()
}

#[test]
fn a_month_passes_in_order_with_the_true_due_times() {
    let dev = Dev::start("--topic t");
    let mut minutes: Vec<i64> = (1..=3000).map(|nth| nth * 14).chain([30 * 24 * 60]).collect();
    let expected = minutes.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut minutes);
    let requests = minutes.iter().map(|it| match it % 3 {
        0 => request(&format!("{it}m")).header("delay-id", it.to_string()),
        _ => request(&format!("{it}m")),
    });
    dev.producer().send_all(requests.chain([request("30d1h")]));
    dev.cli("advance 30d").run().exits(0).says("it is now");

    assert_eq!(dev.api.get("/messages")["messages"].as_array().unwrap().len(), 1);
    let delays = delivered(&dev).into_iter().map(|it| (it.due().unwrap() - sent_at(&it)) / 60_000);
    assert_eq!(delays.collect::<Vec<_>>(), expected);
    assert_eq!(dev.api.get("/service")["clock_ahead_ms"], 30 * DAY);
}

#[test]
fn a_request_that_was_only_just_sent_is_not_jumped_over() {
    let dev = Dev::start("--topic t");
    let producer = dev.producer();
    for _ in 0..40 {
        producer.send(request("1d").header("delay-max-late", "1h"));
        dev.api.post("/advance", json!({"for": "2d"}));
    }
    assert_eq!(delivered(&dev).len(), 40);
}

#[test]
fn a_series_misses_nothing_and_nothing_is_too_late() {
    let dev = Dev::start("--topic t");
    let series = request("1d").header("delay-id", "daily").header("delay-every", "1d");
    let strict =
        (1..200).map(|hours| request(&format!("{hours}h")).header("delay-max-late", "10m"));
    dev.producer().send_all(strict.chain([series.header("delay-misfire", "skip")]));
    dev.cli("advance 30d").run().exits(0);

    let (days, strict): (Vec<_>, Vec<_>) =
        delivered(&dev).into_iter().partition(|it| it.value_text() == "1d");
    let days: Vec<_> = days.iter().map(|it| it.due().unwrap() - sent_at(it)).collect();
    assert_eq!((days, strict.len()), ((1..=30).map(|it| it * DAY).collect(), 199));
}

#[test]
fn later_requests_and_the_commands_go_by_the_moved_clock() {
    let dev = Dev::start("--topic t");
    let now = dev.cli("advance P30D --json").run().exits(0).lines()[0]["now"].as_i64().unwrap();
    assert!((now - now_millis() - 30 * DAY).abs() < HOUR);
    dev.cli("send -t t --for 2h --id a").run().exits(0).says("in 2h00m");
    dev.cli("advance 1h").run().exits(0);
    assert_eq!(delivered(&dev).len(), 0);
    dev.cli("get a").run().exits(0).says("in 59m");
    assert_eq!(column(&dev.cli("ls --until 61m --json").run().exits(0).lines(), "id"), ["a"]);
    dev.cli("advance 1h").run().exits(0);
    assert_eq!(delivered(&dev).len(), 1);
}

#[test]
fn a_paused_target_keeps_its_messages_and_a_rate_limit_is_waited_for() {
    let dev = Dev::start("--topic t --rate-limit t=50 --max-pending 20");
    dev.cli("pause -t held").run().exits(0);
    dev.cli("send -t held --for 1m").run().exits(0);
    dev.producer().send_all((0..15).map(|_| request("1h")));
    dev.cli("advance 1d").run().exits(0);
    assert_eq!(delivered(&dev).len(), 15);
    assert_eq!(column(&dev.cli("ls --json").run().lines(), "target"), ["held"]);
}

#[test]
fn a_producers_transaction_counts_once_it_has_committed() {
    let dev = Dev::start("--topic t --default-target t --default-delay 1h");
    let producer: BaseProducer =
        dev.client_config().set("transactional.id", "app").create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for value in ["aborted", "committed", "aborted"] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to("delay").payload(value)).unwrap();
        producer.flush(PATIENCE).unwrap();
        dev.cli("advance 0s").run().exits(0);
        match value {
            "committed" => producer.commit_transaction(PATIENCE).unwrap(),
            _ => producer.abort_transaction(PATIENCE).unwrap(),
        }
    }
    dev.cli("advance 1h").run().exits(0);
    assert_eq!(delivered(&dev).iter().map(Received::value_text).collect::<Vec<_>>(), ["committed"]);
}

#[test]
fn an_advance_that_makes_no_sense_moves_nothing() {
    let dev = Dev::start("");
    dev.cli("advance 30").run().exits(2);
    dev.cli("advance 40000d").run().exits(1).says("100 years");
    for body in [json!({}), json!({"for": "-1h"}), json!({"for": "1h", "until": "soon"})] {
        assert_eq!(dev.api.call("POST", "/advance", Some(&body)).0, 400, "{body}");
    }
    assert_eq!(dev.api.get("/service")["clock_ahead_ms"], 0);
}

#[test]
fn clients_are_told_the_advertised_address_or_the_one_that_they_came_to() {
    let told = |dev: &Dev, host: &str| {
        let mut config = dev.client_config();
        config.set("bootstrap.servers", format!("{host}:{}", dev.broker.address().port()));
        let consumer: BaseConsumer = config.create().unwrap();
        let metadata = consumer.fetch_metadata(None, PATIENCE).unwrap();
        format!("{}:{}", metadata.brokers()[0].host(), metadata.brokers()[0].port())
    };
    let dev = Dev::start("--host 127.0.0.2");
    assert_eq!(told(&dev, "127.0.0.2"), format!("127.0.0.2:{}", dev.broker.address().port()));
    assert!(TcpStream::connect(dev.broker.address()).is_err());

    // Nothing listens there, as inside a container whose port is published under another number.
    let outside = Port::free();
    let dev = Dev::start(&format!("--advertise {outside}"));
    assert_eq!(told(&dev, "127.0.0.1"), outside.to_string());
    dev.api.post("/messages", json!({"target": "t", "for": "1h"}));
    dev.cli("advance 1h").run().exits(0);
    assert_eq!(dev.api.get("/stats")["counters"]["delivered"], 1);
}

#[test]
fn an_address_that_cannot_be_used_is_named() {
    let dev = Dev::start("");
    let port = dev.broker.address().port();
    kdelay(&format!("dev --port {port}")).run().exits(1).says(&port.to_string()).says("in use");
    kdelay("dev --advertise a:b").run().exits(2).says("HOST:PORT");
}

#[test]
fn what_is_no_request_ends_only_its_own_connection() {
    let dev = Dev::start("--topic t");
    let mut random = fastrand::Rng::with_seed(2);
    let mut slips = vec![b"GET / HTTP/1.1\r\n\r\n".to_vec(), vec![0; 4], vec![0, 0, 0, 1, 0]];
    // A sound header, for each request and version, and then noise.
    for (key, version) in (0..48).flat_map(|key| (0..13).map(move |version| (key, version))) {
        let mut request = vec![0, 0, 0, 51, 0, key, 0, version, 0, 0, 0, 1, 0, 0, 0];
        request.extend((0..40).map(|_| *random.choice(&[0, 0, 0, 1, 2, 0x7f, 0xff]).unwrap()));
        slips.push(request);
    }
    for bytes in slips {
        let mut stream = TcpStream::connect(dev.broker.address()).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_millis(100))).unwrap();
        stream.write_all(&bytes).unwrap();
        let _ = stream.read(&mut [0]);
    }
    dev.producer().send(request("0s"));
    dev.collect("t").expect_values(&["0s"]);
}

#[test]
fn a_test_may_delete_its_topics_but_not_the_services() {
    let dev = Dev::start("--topic t");
    let admin = Admin::new(&dev.client_config());
    dev.producer().send(Record::to("t").value("old"));
    admin.delete_topic("t");
    admin.create_topic("t", 1);
    admin.grow_topic("t", 2);
    admin.alter_topic("t", "retention.ms", "1000");
    assert_eq!(admin.topic_config("t")["retention.ms"], "1000");

    let client: AdminClient<DefaultClientContext> = dev.client_config().create().unwrap();
    let results =
        pollster::block_on(client.delete_topics(&["delay", "delay.state"], &AdminOptions::new()));
    assert!(results.unwrap().iter().all(Result::is_err));
    dev.producer().send(request("0s"));
    dev.collect("t").expect_values(&["0s"]);
}
