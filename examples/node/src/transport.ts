// RSocket connection setup and request encoding for a stage.
import { readFileSync } from "node:fs";
import net from "node:net";
import tls from "node:tls";
import {
  encodeBearerAuthMetadata,
  encodeCompositeMetadata,
  encodeRoute,
  WellKnownMimeType as Mime,
} from "rsocket-composite-metadata";
import { type Payload, type RSocket, RSocketConnector } from "rsocket-core";
import { TcpClientTransport } from "rsocket-tcp-client";

/** Returns a function that connects to a stage, with processor2's environment variables. */
export function createConnector(hostAndPort: string, env: NodeJS.ProcessEnv): () => Promise<RSocket> {
  const stage = new URL(`tcp://${hostAndPort}`);
  const address = { host: stage.hostname.replace(/^\[|\]$/g, ""), port: Number(stage.port) };
  const token = env.WEIR_TOKEN_FILE ? readFileSync(env.WEIR_TOKEN_FILE, "utf8").trim() : "";
  const ca = env.WEIR_TLS_CA ? readFileSync(env.WEIR_TLS_CA) : undefined;
  if (!address.port) throw new Error("WEIR_STAGE must be HOST:PORT");
  if (token && !ca && !["localhost", "127.0.0.1", "::1"].includes(address.host)) {
    throw new Error("a token for a non-loopback WEIR_STAGE requires TLS; set WEIR_TLS_CA");
  }

  const bearer = encodeBearerAuthMetadata(token);
  const connector = new RSocketConnector({
    setup: {
      metadataMimeType: Mime.MESSAGE_RSOCKET_COMPOSITE_METADATA.string,
      dataMimeType: Mime.APPLICATION_PROTOBUF.string,
      payload: createPayload(new Uint8Array(), Mime.MESSAGE_RSOCKET_AUTHENTICATION, bearer),
      keepAlive: 1000,
      lifetime: 30_000,
    },
    fragmentation: { maxOutboundFragmentSize: 8 << 20 }, // A frame holds at most 16 MiB.
    transport: new TcpClientTransport({
      connectionOptions: address,
      socketCreator: () => {
        const socket = ca ? tls.connect({ ...address, ca }) : net.connect(address);
        // rsocket-js removes its error listener on close; a later error would crash the
        // process.
        return socket.setNoDelay().on("error", () => {});
      },
    }),
  });
  return () => connector.connect();
}

export function createRequest(route: string, data: Uint8Array): Payload {
  return createPayload(data, Mime.MESSAGE_RSOCKET_ROUTING, encodeRoute(route));
}

function createPayload(data: Uint8Array, type: Mime, entry: Buffer): Payload {
  return { data: Buffer.from(data), metadata: encodeCompositeMetadata([[type, entry]]) };
}
