package io.weirbridge.example;

import io.weirbridge.worker.Handler;
import io.weirbridge.worker.Worker;
import io.weirbridge.worker.WorkerConfig;
import java.text.ParseException;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ApplicationListener;
import org.springframework.context.annotation.Bean;
import org.springframework.context.event.ContextClosedEvent;

/** Serves the PriceBook bean, with an instance for each slot. */
@SpringBootApplication
public class Pricing {
  /** Runs until the JVM shuts down. */
  public static void main(String[] args) {
    SpringApplication.run(Pricing.class, args);
  }

  @Bean(initMethod = "start")
  Worker worker(ObjectProvider<PriceBook> books) {
    return Worker.perSlot(
        () -> Handler.ofText(books.getObject()::withTax).rejectOn(ParseException.class),
        WorkerConfig.fromEnvironment());
  }

  /** Running calls finish before any bean that they use is destroyed. */
  @Bean
  ApplicationListener<ContextClosedEvent> drainWorker(Worker worker) {
    return event -> worker.close();
  }
}
