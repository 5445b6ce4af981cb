package example;

import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.stereotype.Service;

/** Charges invoices. {@link RetryLadder} deals with a failure. */
@Service
class Billing {
    static final String CHARGES = "charges";
    /** This group's own. In `charges`, every other group would get each retry too. */
    static final String RETRIES = "charges.billing-retry";

    private final KafkaTemplate<Object, Object> kafka;
    private final Mailer mailer;

    Billing(KafkaTemplate<Object, Object> kafka, Mailer mailer) {
        this.kafka = kafka;
        this.mailer = mailer;
    }

    void request(String invoice) {
        kafka.send(CHARGES, invoice, invoice).join();
    }

    /** Stands for your own work, and fails the first two times. */
    @KafkaListener(id = "billing", topics = {CHARGES, RETRIES})
    void charge(String invoice, @Header(name = "delayed-attempt", defaultValue = "0") String attempt) {
        int retries = Integer.parseInt(attempt);
        if (retries < 2) {
            throw new IllegalStateException("the bank is not answering");
        }
        mailer.confirm(invoice, retries);
    }
}
