// Creates a topic, schedules a message for it in a transaction after an aborted one, and prints that
// as a group's member gets it. Then it looks at the topic and the group as an admin tool would.
//
//   java RoundTrip.java BROKERS INTAKE TARGET

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

public class RoundTrip {
    public static void main(String[] args) throws Exception {
        String brokers = args[0], intake = args[1], target = args[2];
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", brokers))) {
            admin.createTopics(List.of(new NewTopic(target, Optional.of(3), Optional.empty()))).all().get();
            produce(brokers, intake, target);
            String value = consume(brokers, target);

            check(admin.describeTopics(List.of(target)).allTopicNames().get().get(target).partitions().size() == 3);
            check(admin.describeConsumerGroups(List.of(target)).all().get().get(target).members().isEmpty());
            check(!admin.listConsumerGroupOffsets(target).partitionsToOffsetAndMetadata().get().isEmpty());
            check(admin.listTopics().names().get().contains(target));
            System.out.println(value);
        }
    }

    static void produce(String brokers, String intake, String target) {
        Map<String, Object> config =
                Map.of("bootstrap.servers", brokers, "transactional.id", target, "compression.type", "gzip");
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            for (String value : List.of("aborted", "hello")) {
                var request = new ProducerRecord<String, String>(intake, value);
                request.headers().add("delay-target", target.getBytes()).add("delay-for", "100ms".getBytes());
                producer.beginTransaction();
                producer.send(request);
                producer.flush();
                if (value.equals("aborted")) {
                    producer.abortTransaction();
                } else {
                    producer.commitTransaction();
                }
            }
        }
    }

    static String consume(String brokers, String target) {
        Map<String, Object> config = Map.of("bootstrap.servers", brokers, "group.id", target,
                "auto.offset.reset", "earliest", "isolation.level", "read_committed");
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(target));
            String value = consumer.poll(Duration.ofSeconds(60)).iterator().next().value();
            consumer.commitSync();
            return value;
        }
    }

    static void check(boolean holds) {
        if (!holds) {
            throw new AssertionError();
        }
    }
}
