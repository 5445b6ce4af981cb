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
import org.apache.rocketmq.store.config.MessageStoreConfig;
import org.apache.rocketmq.store.ha.DefaultHAService;

/** A name server and a broker on loopback. Arguments: their ports, and one for replication. */
public class RocketServer {
    static final String LOOPBACK = "127.0.0.1";

    public static void main(String[] args) throws Exception {
        System.setProperty(RemotingCommand.REMOTING_VERSION_KEY, "" + MQVersion.CURRENT_VERSION);
        var names = new NamesrvController(new NamesrvConfig(), listen(args[0]));
        check(names.initialize(), "the name server");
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
        check(broker.initialize(), "the broker");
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
        var service = DefaultHAService.class.getDeclaredField("acceptSocketService");
        var address = service.getType().getDeclaredField("socketAddressListen");
        service.setAccessible(true);
        address.setAccessible(true);
        Object acceptor = service.get(broker.getMessageStore().getHaService());
        address.set(acceptor, new InetSocketAddress(LOOPBACK, port));
    }

    static void check(boolean initialised, String what) {
        if (!initialised) {
            System.err.println(what + " could not be initialised");
            System.exit(1);
        }
    }
}
