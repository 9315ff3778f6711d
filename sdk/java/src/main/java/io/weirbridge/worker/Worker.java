package io.weirbridge.worker;

import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Serves a handler to stages that have --sink, on threads of its own. Any thread may use it. */
public final class Worker implements AutoCloseable {
  static final Logger LOG = LoggerFactory.getLogger(Worker.class);

  private final Dispatcher dispatcher;
  private final List<Thread> slotThreads = new ArrayList<>();
  private final List<Thread> dialerThreads = new ArrayList<>();
  private final Thread dispatcherThread = new Thread(this::serveStages, "weir");
  private volatile IOException refusal;

  private Worker(Callable<? extends Handler> createHandler, WorkerConfig config) {
    dispatcher = new Dispatcher(config);
    dispatcherThread.setDaemon(false);
    for (int i = 0; i < config.concurrency; i++) {
      slotThreads.add(new Thread(new Slot(dispatcher, createHandler), "weir-slot-" + i));
    }
    Dialer dialer = new Dialer(config, dispatcher, this::stopAfterRefusal);
    for (var stage : config.stages) {
      dialerThreads.add(new Thread(() -> dialer.followName(stage), "weir-dialer"));
    }
  }

  /** Returns a worker whose slots all call handler at once. It never closes handler. */
  public static Worker of(Handler handler, WorkerConfig config) {
    Handler shared = handler::handle;
    return perSlot(() -> shared, config);
  }

  /**
   * Returns a worker for code that isn't thread-safe: each slot's thread creates a handler at its
   * first call, and closes it at the end if it is AutoCloseable.
   */
  public static Worker perSlot(Callable<? extends Handler> createHandler, WorkerConfig config) {
    return new Worker(createHandler, config.validateAndCopy());
  }

  /** Returns at once, and keeps the JVM running until {@link #close}. Call it once. */
  public Worker start() {
    dispatcherThread.start();
    return this;
  }

  /** Starts, adds a shutdown hook that closes the worker, and then calls {@link #await}. */
  public void run() throws IOException, InterruptedException {
    Runtime.getRuntime().addShutdownHook(new Thread(this::close, "weir-shutdown"));
    start().await();
  }

  /**
   * Blocks until the worker has stopped.
   *
   * @throws IOException if every stage refused it from the start, as for a wrong token
   */
  public void await() throws IOException, InterruptedException {
    dispatcherThread.join();
    if (refusal != null) {
      throw refusal;
    }
  }

  /**
   * Takes no more records, and waits up to the drain time for running calls to be settled. From a
   * handler, it does not wait.
   */
  @Override
  public void close() {
    dialerThreads.forEach(Thread::interrupt);
    dispatcher.startDrain();
    try {
      if (!slotThreads.contains(Thread.currentThread())) {
        dispatcherThread.join();
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private void stopAfterRefusal(IOException cause) {
    LOG.error("{}", cause.getMessage());
    refusal = cause;
    dispatcher.startDrain();
  }

  private void serveStages() {
    for (var threads : List.of(slotThreads, dialerThreads)) {
      for (Thread thread : threads) {
        thread.setDaemon(true); // A call or a DNS query that hangs does not keep the JVM running.
        thread.start();
      }
    }
    try {
      long deadlineNanos = dispatcher.run();
      for (Thread thread : slotThreads) {
        TimeUnit.NANOSECONDS.timedJoin(thread, deadlineNanos - System.nanoTime());
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    } finally {
      dialerThreads.forEach(Thread::interrupt);
      slotThreads.forEach(Thread::interrupt);
    }
  }
}
