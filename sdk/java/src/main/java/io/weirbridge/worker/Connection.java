package io.weirbridge.worker;

import com.google.protobuf.InvalidProtocolBufferException;
import io.rsocket.Payload;
import io.rsocket.RSocket;
import io.weirbridge.weir.v1.Delivery;
import io.weirbridge.weir.v1.Outcome;
import io.weirbridge.weir.v1.Settle;
import io.weirbridge.weir.v1.Subscribe;
import io.weirbridge.weir.v1.Vitals;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import org.reactivestreams.Subscription;
import reactor.core.publisher.BaseSubscriber;

/** One connection to a stage, with its record ids and credit. Dispatcher's lock guards it. */
final class Connection {
  private static final long VITALS_INTERVAL_NANOS = 1_000_000_000;
  private static final int MAX_CALL_SAMPLES = 256;

  /** Completes with null when the stage accepts the subscription. */
  final CompletableFuture<Void> accepted = new CompletableFuture<>();

  /** Completes with the cause, or with null after a drain. */
  final CompletableFuture<Throwable> closed = new CompletableFuture<>();

  /** These outcomes wait for the previous Settle's answer. */
  final Queue<Outcome> outcomes = new ArrayDeque<>();

  /** These ids wait likewise. Granted credit bounds both. */
  final List<Long> startedIds = new ArrayList<>();

  int credit;
  boolean isRecalling;

  private final Dispatcher dispatcher;
  private final RSocket socket;
  private final Subscribe subscribe;
  private final Vitals.Builder samples = Vitals.newBuilder();
  private Stream stream;
  private int unsettledCount; // Records whose outcomes are not queued yet.
  private boolean isRecallDue;
  private boolean isSettling;
  private long vitalsDueNanos = System.nanoTime();

  Connection(Dispatcher dispatcher, RSocket socket, Subscribe subscribe) {
    this.dispatcher = dispatcher;
    this.socket = socket;
    this.subscribe = subscribe;
    socket.onClose().subscribe(null, this::close, () -> close(new IOException("closed")));
  }

  /** Any thread may call it. Only the first cause counts. */
  void close(Throwable cause) {
    if (closed.complete(cause)) {
      socket.dispose();
    }
  }

  boolean isDrained() {
    return stream == null && unsettledCount == 0 && outcomes.isEmpty() && !isSettling;
  }

  void grantCredit(int count) {
    if (count <= 0 || isRecalling) {
      return;
    }
    credit += count;
    if (stream != null) {
      stream.request(count);
      return;
    }
    stream = new Stream();
    socket.requestStream(Transport.createRequest("weir.v1.records", subscribe)).subscribe(stream);
  }

  /** Asks the stage to complete the stream, which is the only way to revoke credit. */
  void requestRecall() {
    if (stream != null && !isRecalling) {
      isRecalling = isRecallDue = true;
    }
  }

  void addOutcome(Outcome outcome) {
    unsettledCount--;
    outcomes.add(outcome);
  }

  void addCallSample(long nanos) {
    if (samples.getCallMicrosCount() < MAX_CALL_SAMPLES) {
      samples.addCallMicros((int) Math.min(nanos / 1000, Integer.MAX_VALUE));
    }
  }

  /** Sends the queued outcomes, unless a Settle is unanswered or nothing is due. */
  void sendSettle(Vitals vitals, long nowNanos) {
    boolean hasReport = !outcomes.isEmpty() || !startedIds.isEmpty() || isRecallDue;
    if (isSettling || !hasReport && nowNanos - vitalsDueNanos < 0) {
      return;
    }
    Settle.Builder settle = Settle.newBuilder().setRecall(isRecallDue);
    settle.setVitals(samples.mergeFrom(vitals));
    samples.clear();
    settle.addAllStarted(startedIds);
    startedIds.clear();
    // An item takes at least two bytes, so with one more outcome this is within the limits.
    for (int byteCount = 0; !outcomes.isEmpty() && byteCount < Messages.MAX_OUTCOME_ITEMS; ) {
      byteCount += outcomes.peek().getSerializedSize();
      settle.addOutcomes(outcomes.remove());
    }
    isSettling = true;
    isRecallDue = false;
    vitalsDueNanos = nowNanos + VITALS_INTERVAL_NANOS;
    socket
        .requestResponse(Transport.createRequest("weir.v1.settle", settle.build()))
        .subscribe(null, this::close, () -> dispatcher.applyEvent(this::onSettled));
  }

  private void onSettled() {
    isSettling = false;
    if (stream != null) {
      accepted.complete(null);
    }
  }

  /** Requests exactly the granted credit. Reactor's operators would prefetch 32 or 256. */
  private final class Stream extends BaseSubscriber<Payload> {
    @Override
    protected void hookOnSubscribe(Subscription subscription) {
      request(credit);
    }

    @Override
    protected void hookOnNext(Payload payload) {
      try {
        Delivery delivery = Delivery.parseFrom(payload.getData());
        dispatcher.applyEvent(
            () -> {
              credit--;
              unsettledCount += delivery.getRecordsCount();
              dispatcher.addDelivery(Connection.this, delivery);
            });
      } catch (InvalidProtocolBufferException e) {
        close(e);
      }
    }

    @Override
    protected void hookOnComplete() {
      dispatcher.applyEvent(
          () -> {
            stream = null;
            credit = 0;
            isRecalling = isRecallDue = false;
            dispatcher.returnQueuedJobs(Connection.this);
          });
    }

    @Override
    protected void hookOnError(Throwable cause) {
      close(cause);
    }
  }
}
