import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.net.Socket;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * Sends and consumes for the benchmark. Arguments: the name server's port, and the benchmark's.
 *
 * <p>The first connection brings payloads, each after its length. A length of 0 asks for the count
 * of failed sends, once all are answered. The second takes payloads back, each after its time of
 * arrival in Unix microseconds.
 */
public class RocketClient {
    static final String LOOPBACK = "127.0.0.1";
    static final int IN_FLIGHT = 512;
    static final int PRECISION_MS = 100;
    static final int TIMEOUT_MS = 30_000;

    public static void main(String[] args) throws Exception {
        // A slow heartbeat would close the connection, and fail every send in flight.
        System.setProperty("com.rocketmq.remoting.client.closeSocketIfTimeout", "false");
        String nameServer = LOOPBACK + ":" + args[0];
        var requests = connect(args[1]);
        var deliveries = new DataOutputStream(
            new BufferedOutputStream(connect(args[1]).getOutputStream(), 1 << 16));

        var consumer = new DefaultMQPushConsumer("consumer");
        consumer.setNamesrvAddr(nameServer);
        consumer.setMqClientApiTimeout(TIMEOUT_MS);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setConsumeThreadMin(1);
        consumer.setConsumeThreadMax(1);
        consumer.setPullBatchSize(1024);
        consumer.setPullThresholdForQueue(20_000);
        consumer.setConsumeConcurrentlyMaxSpan(50_000);
        consumer.setConsumeMessageBatchMaxSize(1024);
        consumer.subscribe("target", "*");
        consumer.registerMessageListener(
            (MessageListenerConcurrently) (batch, context) -> report(batch, deliveries));
        consumer.start();

        var producer = new DefaultMQProducer("producer");
        producer.setNamesrvAddr(nameServer);
        producer.setMqClientApiTimeout(TIMEOUT_MS);
        producer.setSendMsgTimeout(TIMEOUT_MS);
        producer.setRetryTimesWhenSendAsyncFailed(0);
        producer.start();
        System.out.println("state: RUNNING");
        send(requests, producer);
    }

    static Socket connect(String port) throws IOException {
        var socket = new Socket(LOOPBACK, Integer.parseInt(port));
        socket.setTcpNoDelay(true);
        return socket;
    }

    static void send(Socket requests, DefaultMQProducer producer) throws Exception {
        var in = new DataInputStream(new BufferedInputStream(requests.getInputStream()));
        var room = new Semaphore(IN_FLIGHT);
        var failed = new AtomicInteger();
        var callback = new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                room.release();
            }

            @Override
            public void onException(Throwable error) {
                if (failed.incrementAndGet() == 1) {
                    System.out.println("a send failed: " + error);
                }
                room.release();
            }
        };
        while (true) {
            byte[] payload = in.readNBytes(in.readInt());
            if (payload.length == 0) {
                room.acquire(IN_FLIGHT);
                room.release(IN_FLIGHT);
                new DataOutputStream(requests.getOutputStream()).writeInt(failed.getAndSet(0));
                continue;
            }
            var message = new Message("target", payload);
            // The broker rounds a time down to its tick, which would deliver early.
            message.setDeliverTimeMs(ByteBuffer.wrap(payload).getLong(8) + PRECISION_MS);
            room.acquire();
            producer.send(message, callback);
        }
    }

    static ConsumeConcurrentlyStatus report(List<MessageExt> batch, DataOutputStream deliveries) {
        var now = Instant.now();
        try {
            for (var message : batch) {
                deliveries.writeLong(now.getEpochSecond() * 1_000_000 + now.getNano() / 1000);
                deliveries.write(message.getBody());
            }
            deliveries.flush();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
        return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    }
}
