package example;

import org.springframework.beans.factory.annotation.Value;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.util.backoff.FixedBackOff;

@Configuration
class RetryLadder {
    /**
     * Hands a failed record to kdelay at once, so that its partition goes on. If the request cannot
     * be sent, Spring gives the listener the record again.
     */
    @Bean
    DefaultErrorHandler errorHandler(Delays delays, @Value("${billing.backoff}") String ladder) {
        return new DefaultErrorHandler(
                (failed, error) -> {
                    // Every listener shares this handler, and a retry goes back to its own.
                    boolean isCharge = failed.topic().equals(Billing.CHARGES);
                    delays.retry(failed, isCharge ? Billing.RETRIES : failed.topic(), ladder);
                },
                new FixedBackOff(0, 0));
    }
}
