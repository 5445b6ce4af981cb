//! Any Kafka client will do: Java's own tools, and every compression codec.

use std::collections::BTreeSet;

use kdelay_testkit::{Producer, Tool};

use crate::scenario;

const CODECS: [&str; 4] = ["gzip", "snappy", "lz4", "zstd"];

#[test]
fn javas_console_tools_work_and_keys_land_where_java_puts_them() {
    const KEYS: usize = 50;
    let scene = scenario(2);
    let [delayed, direct] = [(); 2].map(|()| scene.new_target(|topic| topic.partitions(7)));
    let _service = scene.service().start();
    let produce = |topic: &str| {
        let line =
            |it| format!("delay-target:{delayed},delay-for:200ms,own:{it}\tkey-{it}\tvalue-{it}\n");
        let args =
            ["--topic", topic, "--property", "parse.key=true", "--property", "parse.headers=true"];
        scene.kafka.run_tool(
            Tool::ConsoleProducer,
            &args,
            &(0..KEYS).map(line).collect::<String>(),
        );
    };
    produce(&scene.intake);
    produce(&direct);

    let placements = |topic: &str| -> BTreeSet<_> {
        let records = scene.kafka.collect(&[topic]).exactly(KEYS);
        records.into_iter().map(|record| (record.key, record.partition)).collect()
    };
    assert_eq!(placements(&delayed), placements(&direct));

    let args = format!(
        "--topic {delayed} --from-beginning --max-messages {KEYS} --isolation-level read_committed \
         --property print.headers=true --property print.key=true"
    );
    let args: Vec<_> = args.split_whitespace().collect();
    let output = scene.kafka.run_tool(Tool::ConsoleConsumer, &args, "");
    let line = output.lines().find(|line| line.ends_with("\tkey-7\tvalue-7")).expect(&output);
    assert!(line.starts_with("own:7,delayed-") && !line.contains("delay-for"), "{line}");
}

#[test]
fn a_request_may_choose_its_partition() {
    let scene = scenario(1);
    let target = scene.new_target(|topic| topic.partitions(4));
    let _service = scene.service().start();
    scene.producer.send_all(["0", "1", "2", "3"].map(|partition| {
        scene
            .request(&target, "50ms")
            .key("same")
            .header("delay-partition", partition)
            .value(partition)
    }));
    for delivery in scene.kafka.collect(&[&target]).exactly(4) {
        assert_eq!(delivery.value_text(), delivery.partition.to_string());
    }
}

#[test]
fn requests_may_come_in_any_codec() {
    let scene = scenario(1);
    let _service = scene.service().start();
    let values = CODECS.map(|codec| codec.repeat(20_000));
    for (codec, value) in CODECS.into_iter().zip(&values) {
        let producer = Producer::new(scene.kafka.client_config().set("compression.type", codec));
        producer.send(scene.request(&scene.target, "50ms").value(value));
    }
    assert!(scene.kafka.disk_bytes(&scene.intake) < 40_000, "the requests were not compressed");
    scene.deliveries().expect_values(&values.each_ref().map(String::as_str));
}

#[test]
fn the_service_may_write_in_any_codec_and_reads_its_log_back() {
    let value = "compressible ".repeat(20_000);
    for codec in CODECS {
        let scene = scenario(1);
        let later = format!("{}-later", scene.target);
        let mut service = scene.service().client_properties(&[("compression.type", codec)]).start();
        scene.producer.send(scene.request(&later, "0s").value(&value));
        service.wait_for_metric(crate::PENDING, 1);
        service.stop();
        service.restart_without_data();

        scene.admin.create_topic(&later, 1);
        scene.kafka.collect(&[&later]).expect_values(&[&value]);
        for topic in [later, scene.topic("state")] {
            assert!(scene.kafka.disk_bytes(&topic) < 50_000, "{codec} did not compress {topic}");
        }
    }
}
