package io.weirbridge.worker;

import io.weirbridge.weir.v1.Outcome;
import java.util.concurrent.Callable;

/** Runs one call at a time, on its own thread and with its own handler. */
final class Slot implements Runnable {
  private final Dispatcher dispatcher;
  private final Callable<? extends Handler> createHandler;
  private Handler handler;

  Slot(Dispatcher dispatcher, Callable<? extends Handler> createHandler) {
    this.dispatcher = dispatcher;
    this.createHandler = createHandler;
  }

  @Override
  public void run() {
    for (Job job; (job = dispatcher.takeJob()) != null; ) {
      dispatcher.finishJob(job, callHandler(job));
    }
    Thread.interrupted(); // A timeout's interrupt must not affect close().
    try {
      if (handler instanceof AutoCloseable closeable) {
        closeable.close();
      }
    } catch (Exception e) {
      Worker.LOG.warn("closing a handler failed", e);
    }
  }

  private Outcome.Builder callHandler(Job job) {
    SourceRecord record = job.record;
    try {
      Handler slotHandler = getHandler();
      dispatcher.reportStart(job);
      return Messages.convertResults(record, slotHandler.handle(record));
    } catch (Handler.Rejected | Handler.Unavailable | Handler.OutcomeUnknown | Handler.Conflict e) {
      return Messages.convertError(e);
    } catch (Throwable e) { // Even a StackOverflowError must settle the record.
      // The exception's message may contain record data, so only its stack is logged.
      Throwable stack = new Throwable(e.getClass().getName());
      stack.setStackTrace(e.getStackTrace());
      Worker.LOG.warn("the handler failed for {}", record.formatPosition(), stack);
      return Messages.convertError(e);
    }
  }

  private Handler getHandler() {
    try {
      if (handler == null) {
        handler = createHandler.call();
      }
      return handler;
    } catch (Exception | LinkageError e) {
      Worker.LOG.error("creating a handler failed", e);
      throw new Handler.Unavailable("creating a handler failed with " + e);
    }
  }
}
