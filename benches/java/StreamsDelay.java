import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.RocksDBConfigSetter;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.Stores;
import org.rocksdb.CompressionType;
import org.rocksdb.Options;

/** A delay service on Kafka Streams. Arguments: brokers, application id, intake, target. */
public class StreamsDelay {
    public static void main(String[] args) {
        var topology = new Topology()
            .addSource("intake", args[2])
            .addProcessor("delay", Delay::new, "intake")
            .addStateStore(store("by-due"), "delay")
            .addStateStore(store("by-id"), "delay")
            .addSink("target", args[3], "delay");

        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("application.id", args[1]);
        settings.put("state.dir", "state");
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.ByteArraySerde.class);
        settings.put("default.value.serde", Serdes.ByteArraySerde.class);
        settings.put("rocksdb.config.setter", Tuning.class);
        settings.put("num.stream.threads", 1);
        // Bounds how long a punctuation waits for an empty poll.
        settings.put("poll.ms", 2);
        settings.put("consumer.max.poll.records", 5000);
        settings.put("producer.batch.size", 256 * 1024);
        settings.put("producer.retry.backoff.ms", 1);
        settings.put("transaction.timeout.ms", 60_000);

        var streams = new KafkaStreams(topology, settings);
        streams.setStateListener((next, previous) -> System.out.println("state: " + next));
        streams.start();
    }

    /** Without the record cache, which only slows range scans when no key is written twice. */
    static StoreBuilder<KeyValueStore<Bytes, byte[]>> store(String name) {
        return Stores.keyValueStoreBuilder(
            Stores.persistentKeyValueStore(name), Serdes.Bytes(), Serdes.ByteArray());
    }

    public static class Tuning implements RocksDBConfigSetter {
        @Override
        public void setConfig(String store, Options options, Map<String, Object> settings) {
            options.setCompressionType(CompressionType.NO_COMPRESSION);
            options.setWriteBufferSize(32L << 20);
        }

        @Override
        public void close(String store, Options options) {}
    }

    static class Delay implements Processor<byte[], byte[], byte[], byte[]> {
        /** Keeps a transaction within its time-out when very many messages are due. */
        static final int MOST_PER_PUNCTUATION = 10_000;

        /** Shared by the tasks, which have one thread and commit together. */
        static long latestRequestAt;
        static long processedAt;
        static long committedAt;
        static boolean uncommittedDeliveries;

        ProcessorContext<byte[], byte[]> context;
        /** From due time, intake offset, whether it is named, and key; to the payload. */
        KeyValueStore<Bytes, byte[]> byDue;
        /** From a name, which in this benchmark is also the key, to its key in byDue. */
        KeyValueStore<Bytes, byte[]> byId;
        /** Nothing lies below this, so a scan need not wade through the tombstones there. */
        Bytes floor = boundary(0);

        @Override
        public void init(ProcessorContext<byte[], byte[]> context) {
            this.context = context;
            byDue = context.getStateStore("by-due");
            byId = context.getStateStore("by-id");
            // Each punctuation halves the records that Streams takes in a turn, so a shorter one starves it.
            context.schedule(Duration.ofMillis(5), PunctuationType.WALL_CLOCK_TIME, this::punctuate);
        }

        @Override
        public void process(Record<byte[], byte[]> request) {
            latestRequestAt = request.timestamp();
            processedAt = context.currentSystemTimeMs();
            var id = request.headers().lastHeader("delay-id");
            var until = request.headers().lastHeader("delay-until");
            Bytes name = id == null ? null : Bytes.wrap(id.value());
            byte[] older = name == null ? null : byId.get(name);
            if (older != null) {
                byDue.put(Bytes.wrap(older), null);
            }
            if (until == null) {
                byId.put(name, null);
                return;
            }
            // An overdue request queues from now. Filing it below the floor would send the next scan
            // through every tombstone since.
            long due = Long.parseLong(new String(until.value(), StandardCharsets.US_ASCII));
            var key = Bytes.wrap(ByteBuffer.allocate(17 + request.key().length)
                .putLong(Math.max(due, context.currentSystemTimeMs()))
                .putLong(context.recordMetadata().orElseThrow().offset())
                .put((byte) (name == null ? 0 : 1))
                .put(request.key())
                .array());
            byDue.put(key, request.value());
            if (name != null) {
                byId.put(name, key.get());
            }
            if (key.compareTo(floor) < 0) {
                floor = key;
            }
        }

        /** Commits well ahead of the 100 ms interval, unless it is behind and needs large batches. */
        void punctuate(long ignored) {
            long now = System.currentTimeMillis();
            boolean behind = !deliver(now) || processedAt - latestRequestAt > 200 && now - processedAt < 20;
            if (uncommittedDeliveries && !behind && now - committedAt >= 10) {
                uncommittedDeliveries = false;
                committedAt = now;
                context.commit();
            }
        }

        /** Returns whether it delivered all that is due. */
        boolean deliver(long now) {
            Bytes ceiling = boundary(now + 1);
            if (floor.compareTo(ceiling) >= 0) {
                return true;
            }
            try (var due = byDue.range(floor, ceiling)) {
                for (int delivered = 0; due.hasNext(); delivered++) {
                    var message = due.next();
                    if (delivered == MOST_PER_PUNCTUATION) {
                        floor = message.key;
                        return false;
                    }
                    byte[] stored = message.key.get();
                    byte[] key = Arrays.copyOfRange(stored, 17, stored.length);
                    context.forward(new Record<>(key, message.value, now));
                    uncommittedDeliveries = true;
                    // Not delete, which would read the old value first.
                    byDue.put(message.key, null);
                    if (stored[16] == 1) {
                        byId.put(Bytes.wrap(key), null);
                    }
                }
            }
            floor = ceiling;
            return true;
        }

        static Bytes boundary(long due) {
            return Bytes.wrap(ByteBuffer.allocate(8).putLong(due).array());
        }
    }
}
