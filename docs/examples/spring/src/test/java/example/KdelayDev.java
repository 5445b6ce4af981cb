package example;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.springframework.test.util.TestSocketUtils;

/** Runs `kdelay dev` on free ports until the JVM ends. Clients may connect at once. */
class KdelayDev {
    private final int port = TestSocketUtils.findAvailableTcpPort();
    private final String http = "127.0.0.1:" + TestSocketUtils.findAvailableTcpPort();

    KdelayDev() {
        Process process = start("dev", "--port", String.valueOf(port), "--http", http);
        Runtime.getRuntime().addShutdownHook(new Thread(process::destroy));
    }

    String brokers() {
        return "127.0.0.1:" + port;
    }

    /** Returns once all that fell due is in its target topic. */
    void advance(Duration span) throws InterruptedException {
        if (start("advance", span.toString(), "--url", "http://" + http).waitFor() != 0) {
            throw new IllegalStateException("kdelay advance failed");
        }
    }

    private static Process start(String... args) {
        List<String> command = new ArrayList<>(List.of("kdelay"));
        command.addAll(List.of(args));
        var builder = new ProcessBuilder(command).redirectError(ProcessBuilder.Redirect.INHERIT);
        try {
            return builder.redirectOutput(ProcessBuilder.Redirect.DISCARD).start();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
