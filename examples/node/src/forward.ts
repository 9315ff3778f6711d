// Posts each value to the service at WEIR_HTTP, as processor2 --http does.
import { Conflict, OutcomeUnknown, Rejected, serve, Unavailable } from "./worker.js";

if (!process.env.WEIR_HTTP) throw new Error("set WEIR_HTTP to a URL");
const serviceUrl = new URL(process.env.WEIR_HTTP);

function percentEncode(bytes: Uint8Array): string {
  return Buffer.from(bytes)
    .toString("latin1")
    .replace(/[^\w.~-]/g, (byte) => `%${Buffer.from(byte, "latin1").toString("hex").toUpperCase()}`);
}

await serve(async (record) => {
  const headers = new Headers({
    "Idempotency-Key": record.idempotencyKey,
    "Weir-Source": `${record.topic}:${record.partition}:${record.offset}`,
    "Weir-Attempt": String(record.retries + 1),
  });
  if (record.key) headers.set("Weir-Key", percentEncode(record.key));
  const pairs = record.headers.map(({ name, value }) => (value ? [name, value] : [name]).map(percentEncode).join("="));
  if (pairs.length) headers.set("Weir-Headers", pairs.join(","));
  const response = await fetch(serviceUrl, {
    method: "POST",
    body: record.value,
    headers,
    redirect: "manual", // Following a redirect would change the POST to a GET.
    signal: AbortSignal.timeout(60_000),
  }).catch((error: Error & { cause?: NodeJS.ErrnoException }) => {
    const connectErrorCodes = /^(ECONNREFUSED|EHOSTUNREACH|ENOTFOUND|EAI_AGAIN|UND_ERR_CONNECT_TIMEOUT)$/;
    throw connectErrorCodes.test(error.cause?.code ?? "")
      ? new Unavailable("cannot connect to the service at WEIR_HTTP")
      : new OutcomeUnknown(String(error));
  });
  const body = await response.arrayBuffer().catch((error: unknown) => {
    throw new OutcomeUnknown(String(error));
  });
  const status = `HTTP ${response.status}`;
  if ([400, 410, 413, 422].includes(response.status)) throw new Rejected(status);
  if ([401, 429, 503].includes(response.status)) throw new Unavailable(status);
  if (response.status === 409) throw new Conflict(status);
  if ([502, 504].includes(response.status)) throw new OutcomeUnknown(status);
  if (!response.ok) throw new Error(status);
  return [202, 204].includes(response.status) && !body.byteLength ? undefined : new Uint8Array(body);
});
