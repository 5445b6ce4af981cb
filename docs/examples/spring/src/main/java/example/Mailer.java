package example;

import java.time.Instant;
import org.springframework.stereotype.Component;

/** Stands for whatever reaches your customers. */
@Component
class Mailer {
    void remind(String loan, Instant due) {
        System.out.println(loan + " was due at " + due);
    }

    void confirm(String invoice, int retries) {
        System.out.println(invoice + " is paid, after " + retries + " retries");
    }
}
