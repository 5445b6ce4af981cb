package example;

import java.time.Duration;
import java.time.Instant;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.stereotype.Service;

/** Sends a reminder for each loan that is not returned in time. */
@Service
class Loans {
    static final String OVERDUE = "loans.overdue";

    private final Delays delays;
    private final Mailer mailer;

    Loans(Delays delays, Mailer mailer) {
        this.delays = delays;
        this.mailer = mailer;
    }

    void lend(String loan, Duration term) {
        delays.schedule(OVERDUE, loan, loan, term);
    }

    void takeBack(String loan) {
        delays.cancel(OVERDUE, loan);
    }

    // kdelay's headers are text. Declared as a long, Spring would take the digits for binary.
    @KafkaListener(id = "reminders", topics = OVERDUE)
    void remind(String loan, @Header("delayed-due") String due) {
        mailer.remind(loan, Instant.ofEpochMilli(Long.parseLong(due)));
    }
}
