package io.weirbridge.worker;

import io.weirbridge.weir.v1.Delivery;
import io.weirbridge.weir.v1.Outcome;
import io.weirbridge.weir.v1.Outcome.Kind;
import io.weirbridge.weir.v1.Record;
import io.weirbridge.weir.v1.Vitals;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.locks.Condition;
import java.util.concurrent.locks.ReentrantLock;

/** Moves records, outcomes and credit between the connections and the slots, under one lock. */
final class Dispatcher {
  private static final long TICK_NANOS = 50_000_000;
  // With calls under MAX_PREFETCH_CALL_NANOS, PREFETCH_NANOS of work is requested ahead, so that
  // no slot waits for the network.
  private static final double PREFETCH_NANOS = 5e6;
  private static final double MAX_PREFETCH_CALL_NANOS = 1e8;
  private static final int MAX_PREFETCH_PER_SLOT = 8;

  private final ReentrantLock lock = new ReentrantLock();
  private final Condition jobReady = lock.newCondition();
  private final Condition changed = lock.newCondition();
  private final WorkerConfig config;
  private final Breaker breaker;
  private final List<Connection> connections = new ArrayList<>();
  private final Queue<Job> queuedJobs = new ArrayDeque<>(); // Granted credit bounds it.
  private final Set<Job> runningJobs = new LinkedHashSet<>(); // The oldest is first.
  private Job isolatedJob;
  private double meanCallNanos = Double.NaN;
  private boolean hasChanged;
  private boolean isDraining;
  private boolean isStopped;
  private long drainDeadlineNanos;

  Dispatcher(WorkerConfig config) {
    this.config = config;
    breaker = new Breaker(config.concurrency);
  }

  /** Runs event with the lock held, and then wakes {@link #run}. */
  void applyEvent(Runnable event) {
    lock.lock();
    try {
      event.run();
      hasChanged = true;
      changed.signal();
    } finally {
      lock.unlock();
    }
  }

  void addConnection(Connection connection) {
    applyEvent(
        () -> {
          if (isDraining) {
            connection.close(null);
          } else {
            connections.add(connection);
          }
        });
  }

  void startDrain() {
    applyEvent(
        () -> {
          if (!isDraining) {
            isDraining = true;
            drainDeadlineNanos = System.nanoTime() + config.drain.toNanos();
          }
        });
  }

  /** Serves the connections until the drain ends, and returns its deadline. */
  long run() throws InterruptedException {
    lock.lock();
    try {
      while (!isDraining || !connections.isEmpty() && System.nanoTime() - drainDeadlineNanos < 0) {
        if (!hasChanged) {
          changed.awaitNanos(TICK_NANOS);
        }
        hasChanged = false;
        update(System.nanoTime());
      }
      if (!connections.isEmpty()) {
        Worker.LOG.warn("the drain timed out; unsettled records are retried");
      }
      return drainDeadlineNanos;
    } finally {
      isDraining = isStopped = true;
      connections.forEach(connection -> connection.close(null));
      jobReady.signalAll();
      lock.unlock();
    }
  }

  /** The lock must be held. */
  void addDelivery(Connection connection, Delivery delivery) {
    for (Record message : delivery.getRecordsList()) {
      var record = Messages.convertRecord(delivery.getSources(message.getSource()), message);
      Job job = new Job(connection, message.getId(), record, delivery);
      queuedJobs.add(job);
      if (connection.isRecalling || connection.closed.isDone() || isSuspended(connection)) {
        returnQueuedJobs(connection);
      } else if (delivery.getAlone()) {
        isolatedJob = job;
        update(System.nanoTime()); // It returns the other stages' records before this one starts.
      }
      jobReady.signal();
    }
  }

  /** The lock must be held. */
  void returnQueuedJobs(Connection connection) {
    for (var jobs = queuedJobs.iterator(); jobs.hasNext(); ) {
      Job job = jobs.next();
      if (job.connection == connection) {
        jobs.remove();
        addOutcome(job, Outcome.newBuilder().setKind(Kind.KIND_RETURNED));
      }
    }
  }

  /** Blocks until a job may start on the calling thread. Returns null once stopped. */
  Job takeJob() {
    lock.lock();
    try {
      while (!isStopped && (queuedJobs.isEmpty() || runningJobs.size() >= breaker.limit)) {
        jobReady.awaitUninterruptibly();
      }
      if (isStopped) {
        return null;
      }
      Job job = queuedJobs.remove();
      job.thread = Thread.currentThread();
      job.startNanos = System.nanoTime();
      runningJobs.add(job);
      Thread.interrupted(); // Clears an interrupt that was meant for the previous job.
      if (!queuedJobs.isEmpty() && runningJobs.size() < breaker.limit) {
        jobReady.signal(); // The limit may have risen since they were queued.
      }
      return job;
    } finally {
      lock.unlock();
    }
  }

  void reportStart(Job job) {
    if (job.reportsStart) {
      applyEvent(() -> job.connection.startedIds.add(job.id));
    }
  }

  void finishJob(Job job, Outcome.Builder outcome) {
    applyEvent(
        () -> {
          runningJobs.remove(job);
          long now = System.nanoTime();
          long duration = now - job.startNanos;
          meanCallNanos =
              Double.isNaN(meanCallNanos) ? duration : (7 * meanCallNanos + duration) / 8;
          if (!job.isCancelled) {
            reportCall(job, outcome, now);
          }
        });
  }

  private void reportCall(Job job, Outcome.Builder outcome, long nowNanos) {
    job.connection.addCallSample(nowNanos - job.startNanos);
    breaker.observeOutcome(addOutcome(job, outcome), job.isOvertaken, nowNanos);
  }

  private Outcome addOutcome(Job job, Outcome.Builder builder) {
    Outcome outcome = builder.setId(job.id).build();
    job.connection.addOutcome(outcome);
    if (job == isolatedJob) {
      isolatedJob = null;
    }
    return outcome;
  }

  /** Reports whether the worker must hold no waiting record of connection. */
  private boolean isSuspended(Connection connection) {
    return isDraining || isolatedJob != null && isolatedJob.connection != connection;
  }

  private void failOverdueCalls(long nowNanos) {
    for (Job job : runningJobs) {
      if (nowNanos - job.startNanos < config.timeout.toNanos()) {
        return;
      }
      if (!job.isCancelled) {
        job.cancel();
        String error = "the call exceeded the timeout of " + config.timeout.toMillis() + " ms";
        Worker.LOG.warn("{}, and keeps its slot until it returns", error);
        Outcome.Builder outcome = Outcome.newBuilder().setKind(Kind.KIND_FAILED);
        reportCall(job, outcome.setError(error).setOutcomeUnknown(true), nowNanos);
      }
    }
  }

  private void update(long nowNanos) {
    failOverdueCalls(nowNanos);
    breaker.advanceTime(nowNanos);
    int capacity = breaker.limit;
    Vitals.Builder vitals = Vitals.newBuilder().setLimit(capacity).setRunning(runningJobs.size());
    if (capacity < config.concurrency) {
      vitals.setHandlerError(breaker.error);
    } else if (meanCallNanos < MAX_PREFETCH_CALL_NANOS) {
      double perSlot = Math.min(PREFETCH_NANOS / meanCallNanos, MAX_PREFETCH_PER_SLOT);
      capacity += (int) Math.ceil(capacity * perSlot);
    }
    int freeCount = capacity - runningJobs.size() - queuedJobs.size();
    for (Connection connection : connections) {
      if (connection.closed.isDone()) {
        continue;
      }
      if (capacity == 0 || isSuspended(connection)) {
        connection.requestRecall();
        returnQueuedJobs(connection);
      } else if (connection.outcomes.size() <= capacity) { // Otherwise the stage's sink is slow.
        // Each stage is offered every free slot, so the queue may hold the excess.
        connection.grantCredit(freeCount - connection.credit);
      }
      connection.sendSettle(vitals.build(), nowNanos);
      if (isDraining && connection.isDrained()) {
        connection.close(null);
      }
    }
    connections.removeIf(this::discardIfClosed);
    if (!queuedJobs.isEmpty() && runningJobs.size() < breaker.limit) {
      jobReady.signal();
    }
  }

  private boolean discardIfClosed(Connection connection) {
    boolean isClosed = connection.closed.isDone();
    if (isClosed) {
      returnQueuedJobs(connection);
      runningJobs.stream().filter(job -> job.connection == connection).forEach(Job::cancel);
      if (isolatedJob != null && isolatedJob.connection == connection) {
        isolatedJob = null;
      }
    }
    return isClosed;
  }
}
