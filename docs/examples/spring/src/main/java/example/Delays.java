package example;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.stereotype.Component;

/** Sends requests to kdelay. Each call returns once the broker has the request. */
@Component
class Delays {
    private final KafkaTemplate<Object, Object> kafka;
    private final String intake;

    Delays(KafkaTemplate<Object, Object> kafka, @Value("${kdelay.intake}") String intake) {
        this.kafka = kafka;
        this.intake = intake;
    }

    // The id is the key too, so that its requests share a partition and keep their order.
    void schedule(String target, String id, Object value, Duration delay) {
        var headers = Map.of("delay-target", target, "delay-id", id, "delay-for", delay.toString());
        send(new ProducerRecord<>(intake, id, value), headers);
    }

    void cancel(String target, String id) {
        var headers = Map.of("delay-target", target, "delay-id", id, "delay-op", "cancel");
        send(new ProducerRecord<>(intake, id, null), headers);
    }

    void retry(ConsumerRecord<?, ?> failed, String target, String ladder) {
        var request = new ProducerRecord<Object, Object>(intake, failed.key(), failed.value());
        // The record's own headers carry the count of attempts.
        failed.headers().forEach(request.headers()::add);
        send(request, Map.of("delay-target", target, "delay-backoff", ladder));
    }

    private void send(ProducerRecord<Object, Object> request, Map<String, String> headers) {
        headers.forEach((name, text) -> request.headers().add(name, text.getBytes(UTF_8)));
        kafka.send(request).join();
    }
}
