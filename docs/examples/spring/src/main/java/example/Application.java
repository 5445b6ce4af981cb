package example;

import java.time.Duration;
import java.util.List;
import org.apache.kafka.clients.admin.NewTopic;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.annotation.Bean;
import org.springframework.kafka.config.TopicBuilder;
import org.springframework.kafka.core.KafkaAdmin.NewTopics;

@SpringBootApplication
public class Application {
    public static void main(String[] args) {
        var context = SpringApplication.run(Application.class, args);
        if (List.of(args).contains("demo")) {
            Loans loans = context.getBean(Loans.class);
            loans.lend("loan-1", Duration.ofHours(1));
            loans.lend("loan-2", Duration.ofSeconds(2));
            loans.takeBack("loan-1");
            context.getBean(Billing.class).request("invoice-9");
        }
    }

    /** `kdelay serve` never creates a target. */
    @Bean
    NewTopics topics() {
        return new NewTopics(topic(Loans.OVERDUE), topic(Billing.CHARGES), topic(Billing.RETRIES));
    }

    private static NewTopic topic(String name) {
        return TopicBuilder.name(name).partitions(3).build();
    }
}
