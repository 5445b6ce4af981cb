import java.lang.reflect.Field;
import java.net.InetSocketAddress;
import org.apache.rocketmq.auth.config.AuthConfig;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.common.BrokerConfig;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.namesrv.NamesrvConfig;
import org.apache.rocketmq.namesrv.NamesrvController;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyServerConfig;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.store.DefaultMessageStore;
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.ha.DefaultHAService;

/** A name server and a broker on loopback. Arguments: their ports, and one for replication. */
public class RocketServer {
    static final String LOOPBACK = "127.0.0.1";

    public static void main(String[] args) {
        try {
            start(args);
        } catch (Exception error) {
            // The threads that have started would keep the process alive.
            error.printStackTrace();
            System.exit(1);
        }
    }

    static void start(String[] args) throws Exception {
        System.setProperty(RemotingCommand.REMOTING_VERSION_KEY, "" + MQVersion.CURRENT_VERSION);
        System.setProperty("tls.server.mode", "disabled");
        var names = new NamesrvController(new NamesrvConfig(), listen(args[0]));
        if (!names.initialize()) {
            throw new IllegalStateException("the name server could not be initialised");
        }
        names.start();

        var settings = new BrokerConfig();
        settings.setBrokerName("broker");
        settings.setNamesrvAddr(LOOPBACK + ":" + args[0]);
        settings.setBrokerIP1(LOOPBACK);
        settings.setBrokerIP2(LOOPBACK);
        // Queue a send on a busy machine, rather than refuse it.
        settings.setBrokerFastFailureEnable(false);

        var store = new MessageStoreConfig();
        store.setHaListenPort(Integer.parseInt(args[2]));
        // The finest that it offers; the default is a second.
        store.setTimerPrecisionMs(100);
        store.setTimerMaxDelaySec(31 * 86_400);
        store.setOsPageCacheBusyTimeOutMills(30_000);

        var broker = new BrokerController(
            settings, listen(args[1]), new NettyClientConfig(), store, new AuthConfig());
        if (!broker.initialize()) {
            throw new IllegalStateException("the broker could not be initialised");
        }
        confineReplication(broker, store.getHaListenPort());
        broker.getTopicConfigManager().updateTopicConfig(new TopicConfig("target", 4, 4));
        broker.start();
        System.out.println("state: RUNNING");
    }

    static NettyServerConfig listen(String port) {
        var config = new NettyServerConfig();
        config.setBindAddress(LOOPBACK);
        config.setListenPort(Integer.parseInt(port));
        return config;
    }

    /** No setting keeps the replication port off the other interfaces. */
    static void confineReplication(BrokerController broker, int port) throws Exception {
        var service = field(DefaultMessageStore.class, "haService");
        service.set(broker.getMessageStore(), new DefaultHAService() {
            @Override
            public void start() throws Exception {
                var acceptor = field(DefaultHAService.class, "acceptSocketService");
                field(acceptor.getType(), "socketAddressListen")
                    .set(acceptor.get(this), new InetSocketAddress(LOOPBACK, port));
                super.start();
            }
        });
    }

    static Field field(Class<?> owner, String name) throws NoSuchFieldException {
        var field = owner.getDeclaredField(name);
        field.setAccessible(true);
        return field;
    }
}
