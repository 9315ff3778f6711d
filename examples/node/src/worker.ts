// A Weir worker on rsocket-js. The stages write the results to the sink.
import { setTimeout as sleep } from "node:timers/promises";
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { ErrorCodes, type Requestable, type RSocket, type RSocketError } from "rsocket-core";
import * as pb from "./gen/weir/v1/weir_pb.js";
import { createConnector, createRequest } from "./transport.js";

/**
 * Takes a record (whose value is undefined for a tombstone), and returns its result, or undefined
 * for none.
 * It must not block the event loop. Any error but Rejected and Unavailable is a failure, which is retried.
 */
export type Handler = (record: SourceRecord) => Promise<Uint8Array | undefined>;

export type SourceRecord = pb.Record & Pick<pb.Source, "topic" | "partition">;

/** The record is invalid: the stage dead-letters it without a retry. */
export class Rejected extends Error {}

/** The handler is unavailable: the worker backs off, and no attempt is counted. */
export class Unavailable extends Error {}

/** A failure of a call that may have taken effect: a replay keeps the idempotency key. */
export class OutcomeUnknown extends Error {}

/** A failure, such as HTTP 409, that costs no attempt after an unknown outcome. */
export class Conflict extends Error {}

const Kind = pb.Outcome_Kind;
const INITIAL_BACKOFF_MS = 250;
const MAX_BACKOFF_MS = 5000;
const DRAIN_TIMEOUT_MS = 70_000;
const FATAL_CODES = [ErrorCodes.UNSUPPORTED_SETUP, ErrorCodes.REJECTED_SETUP, ErrorCodes.REJECTED];

/** Runs a worker with processor2's environment variables, until SIGTERM or SIGINT drains it. */
export async function serve(handler: Handler): Promise<void> {
  const { WEIR_NAME: name = "", WEIR_CONCURRENCY: slots = "1" } = process.env;
  if (!/^[1-9]\d*$/.test(slots)) throw new Error("WEIR_CONCURRENCY must be at least 1");
  const worker = new Worker(handler, name, Number(slots));
  for (const signal of ["SIGTERM", "SIGINT"]) {
    process.once(signal, () => {
      worker.stop();
      setTimeout(() => process.exit(1), DRAIN_TIMEOUT_MS).unref();
    });
  }
  const stages = (process.env.WEIR_STAGE ?? "127.0.0.1:7878").split(",");
  const connectors = stages.map((stage) => createConnector(stage.trim(), process.env));
  await Promise.all(connectors.map((connect) => worker.run(connect)));
}

/** Record ids and credit are scoped to a connection. */
interface Connection {
  socket: RSocket;
  stream?: Requestable;
  credit: number;
  pendingSettles: number;
  running: number;
}

class Worker {
  private readonly connections = new Set<Connection>();
  // Each stage is offered every free slot, so the credit granted bounds the excess.
  private queue: { source: Connection; record: SourceRecord }[] = [];
  private running = 0; // Includes calls started on a previous connection.
  private limit: number; // The concurrency limit: 0 during backoff.
  private backoffMs = INITIAL_BACKOFF_MS;
  private handlerError = "";
  private stopping = false;

  constructor(
    private readonly handler: Handler,
    private readonly name: string,
    private readonly slots: number,
  ) {
    this.limit = slots;
  }

  async run(connect: () => Promise<RSocket>): Promise<void> {
    while (!this.stopping) {
      try {
        await this.serveConnection(await connect());
      } catch (error) {
        const { code, message } = error as RSocketError; // The ES5 client breaks instanceof.
        if (FATAL_CODES.includes(code)) {
          throw new Error(`the stage rejected this worker: ${message}`, { cause: error });
        }
        console.warn(`connection to the stage failed, reconnecting: ${message}`);
        await sleep(500 + 1000 * Math.random());
      }
    }
  }

  stop(): void {
    this.stopping = true;
    this.recallAll();
  }

  /** Only a recall revokes granted credit. */
  private recallAll(): void {
    for (const c of this.connections) this.settle(c, create(pb.SettleSchema, { recall: true }));
  }

  private returnQueuedRecords(c: Connection): void {
    const outcomes = this.queue
      .filter(({ source }) => source === c)
      .map(({ record }) => ({ id: record.id, kind: Kind.RETURNED }));
    this.queue = this.queue.filter(({ source }) => source !== c);
    if (outcomes.length) this.settle(c, create(pb.SettleSchema, { outcomes }));
  }

  private serveConnection(socket: RSocket): Promise<void> {
    return new Promise((resolve, reject) => {
      const c = { socket, credit: 0, pendingSettles: 0, running: 0 };
      this.connections.add(c);
      if (this.stopping) setImmediate(() => socket.close());
      const vitalsTimer = setInterval(() => this.settle(c, create(pb.SettleSchema)), 1000);
      socket.onClose((error) => {
        clearInterval(vitalsTimer);
        this.connections.delete(c);
        this.returnQueuedRecords(c);
        if (error) reject(error);
        else resolve();
      });
      this.dispatch();
    });
  }

  /** Runs after every event: starts queued records, and then updates each stage's credit. */
  private dispatch(): void {
    while (!this.stopping && this.running < this.limit) {
      const job = this.queue.shift();
      if (!job) break;
      void this.callHandler(job.source, job.record);
    }
    for (const c of this.connections) this.updateCredit(c);
  }

  /** Grants credit for free slots, or finishes the drain. */
  private updateCredit(c: Connection): void {
    if (this.stopping || !this.limit) this.returnQueuedRecords(c);
    // The stage defers Settled while its sink lags. Withhold credit accordingly.
    const withheld = Math.max(0, c.pendingSettles - this.slots);
    const newCredit = this.limit - this.running - this.queue.length - c.credit - withheld;
    if (this.stopping) {
      if (!c.running && !c.stream && !c.pendingSettles) c.socket.close();
    } else if (newCredit > 0) {
      c.credit += newCredit;
      if (c.stream) c.stream.request(newCredit);
      else c.stream = this.subscribe(c, newCredit);
    }
  }

  private subscribe(c: Connection, n: number): Requestable {
    const options = create(pb.SubscribeSchema, { worker: this.name, slots: this.slots });
    const request = createRequest("weir.v1.records", toBinary(pb.SubscribeSchema, options));
    return c.socket.requestStream(request, n, {
      onNext: ({ data }) => {
        c.credit--;
        const { sources, records } = fromBinary(pb.DeliverySchema, data ?? new Uint8Array());
        for (const record of records) {
          const { topic, partition, idempotencyPrefix } = sources[record.source];
          record.idempotencyKey ||= `${idempotencyPrefix}${record.offset}`;
          this.queue.push({ source: c, record: Object.assign(record, { topic, partition }) });
        }
        this.dispatch();
      },
      onComplete: () => {
        c.stream = undefined;
        c.credit = 0;
        this.returnQueuedRecords(c);
        this.dispatch();
      },
      onError: (error) => c.socket.close(error),
      onExtension: () => {},
    });
  }

  private async callHandler(source: Connection, record: SourceRecord): Promise<void> {
    const outcome = create(pb.OutcomeSchema, { id: record.id });
    const settle = create(pb.SettleSchema, { outcomes: [outcome] });
    this.running++;
    source.running++;
    const start = performance.now();
    try {
      const value = await this.handler(record);
      if (value) outcome.results.push(create(pb.ResultSchema, { value }));
      outcome.kind = Kind.DONE;
    } catch (error) {
      outcome.error = String(error);
      outcome.kind = Kind.FAILED;
      outcome.outcomeUnknown = error instanceof OutcomeUnknown;
      outcome.conflict = error instanceof Conflict;
      if (error instanceof Rejected) outcome.kind = Kind.REJECTED;
      if (error instanceof Unavailable) outcome.kind = Kind.UNAVAILABLE;
    }
    this.running--;
    source.running--;

    if (this.limit && outcome.kind === Kind.UNAVAILABLE) {
      this.backOff(outcome.error);
      this.recallAll();
    } else if (this.limit && outcome.kind !== Kind.FAILED) {
      this.limit = Math.min(this.limit + 1, this.slots);
      this.backoffMs = INITIAL_BACKOFF_MS;
      this.handlerError = "";
    }
    const callMicros = Math.min(Math.round(1000 * (performance.now() - start)), 2 ** 31);
    this.settle(source, settle, [callMicros]);
    this.dispatch();
  }

  private backOff(reason: string): void {
    this.limit = 0;
    this.handlerError = reason;
    setTimeout(() => {
      this.limit = 1;
      this.dispatch();
    }, this.backoffMs).unref();
    this.backoffMs = Math.min(2 * this.backoffMs, MAX_BACKOFF_MS);
  }

  private settle(c: Connection, settle: pb.Settle, callMicros: number[] = []): void {
    if (!this.connections.has(c)) return;
    const { limit, running, handlerError } = this;
    settle.vitals = create(pb.VitalsSchema, { limit, running, handlerError, callMicros });
    const onSettled = () => {
      c.pendingSettles--;
      this.dispatch();
    };
    c.pendingSettles++;
    const request = createRequest("weir.v1.settle", toBinary(pb.SettleSchema, settle));
    c.socket.requestResponse(request, {
      onNext: onSettled,
      onComplete: onSettled, // rsocket-js calls either onNext or onComplete.
      onError: (error) => c.socket.close(error),
      onExtension: () => {},
    });
  }
}
