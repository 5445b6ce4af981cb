package example;

import static java.time.Duration.ofDays;
import static java.time.temporal.ChronoUnit.MINUTES;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.within;
import static org.mockito.ArgumentMatchers.any;
import static org.mockito.ArgumentMatchers.eq;
import static org.mockito.Mockito.after;
import static org.mockito.Mockito.timeout;
import static org.mockito.Mockito.verify;
import static org.mockito.Mockito.verifyNoMoreInteractions;

import java.time.Instant;
import org.junit.jupiter.api.Test;
import org.mockito.ArgumentCaptor;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.test.context.SpringBootTest;
import org.springframework.test.context.DynamicPropertyRegistry;
import org.springframework.test.context.DynamicPropertySource;
import org.springframework.test.context.bean.override.mockito.MockitoBean;

@SpringBootTest
class LoansTest {
    static final KdelayDev kdelay = new KdelayDev();

    @Autowired Loans loans;
    @MockitoBean Mailer mailer;

    @DynamicPropertySource
    static void useKdelayDev(DynamicPropertyRegistry properties) {
        properties.add("spring.kafka.bootstrap-servers", kdelay::brokers);
    }

    @Test
    void aLoanThatIsNotReturnedGetsAReminderAfterThirtyDays() throws InterruptedException {
        Instant lent = Instant.now();
        loans.lend("returned", ofDays(30));
        loans.lend("kept", ofDays(30));

        kdelay.advance(ofDays(29));
        loans.takeBack("returned");
        verify(mailer, after(500).never()).remind(eq("kept"), any());

        kdelay.advance(ofDays(1));
        var due = ArgumentCaptor.forClass(Instant.class);
        verify(mailer, timeout(60_000)).remind(eq("kept"), due.capture());
        assertThat(due.getValue()).isCloseTo(lent.plus(ofDays(30)), within(1, MINUTES));
        verifyNoMoreInteractions(mailer);
    }
}
