package io.weirbridge.worker;

import static io.rsocket.metadata.WellKnownMimeType.APPLICATION_PROTOBUF;
import static io.rsocket.metadata.WellKnownMimeType.MESSAGE_RSOCKET_AUTHENTICATION;
import static io.rsocket.metadata.WellKnownMimeType.MESSAGE_RSOCKET_COMPOSITE_METADATA;
import static io.rsocket.metadata.WellKnownMimeType.MESSAGE_RSOCKET_ROUTING;

import com.google.protobuf.Message;
import io.netty.buffer.ByteBuf;
import io.netty.buffer.ByteBufAllocator;
import io.netty.buffer.CompositeByteBuf;
import io.netty.buffer.Unpooled;
import io.netty.channel.ChannelOption;
import io.netty.handler.ssl.SslContext;
import io.netty.handler.ssl.SslContextBuilder;
import io.netty.handler.ssl.SslHandler;
import io.rsocket.Payload;
import io.rsocket.RSocket;
import io.rsocket.core.RSocketConnector;
import io.rsocket.metadata.AuthMetadataCodec;
import io.rsocket.metadata.CompositeMetadataCodec;
import io.rsocket.metadata.TaggingMetadataCodec;
import io.rsocket.metadata.WellKnownMimeType;
import io.rsocket.transport.netty.client.TcpClientTransport;
import io.rsocket.util.DefaultPayload;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.time.Duration;
import java.util.List;
import javax.net.ssl.SSLException;
import javax.net.ssl.SSLParameters;
import reactor.core.publisher.Mono;
import reactor.netty.tcp.TcpClient;

/** RSocket connection setup and request encoding for a stage. */
final class Transport {
  private static final ByteBufAllocator ALLOCATOR = ByteBufAllocator.DEFAULT;

  private Transport() {}

  /** Returns a Mono that connects to address, whose host name is the one that TLS verifies. */
  static Mono<RSocket> connect(WorkerConfig config, InetSocketAddress address) throws IOException {
    TcpClient tcp =
        TcpClient.newConnection()
            .remoteAddress(() -> address)
            .option(ChannelOption.CONNECT_TIMEOUT_MILLIS, 5000);
    SslContext tls = createTlsContext(config);
    if (tls != null) {
      tcp =
          tcp.secure(
              spec -> spec.sslContext(tls).handlerConfigurator(Transport::enableHostNameCheck));
    }
    char[] token = config.readToken().toCharArray();
    ByteBuf bearer = AuthMetadataCodec.encodeBearerMetadata(ALLOCATOR, token);
    return RSocketConnector.create()
        .metadataMimeType(MESSAGE_RSOCKET_COMPOSITE_METADATA.getString())
        .dataMimeType(APPLICATION_PROTOBUF.getString())
        .setupPayload(createPayload(new byte[0], MESSAGE_RSOCKET_AUTHENTICATION, bearer))
        .keepAlive(Duration.ofSeconds(1), Duration.ofSeconds(30))
        .fragment(8 << 20) // A frame holds at most 16 MiB.
        .connect(TcpClientTransport.create(tcp));
  }

  /** Returns null without TLS. */
  static SslContext createTlsContext(WorkerConfig config) throws SSLException {
    if (!config.usesTls()) {
      return null;
    }
    SslContextBuilder builder = SslContextBuilder.forClient();
    if (config.tlsCa != null) {
      builder.trustManager(config.tlsCa.toFile());
    }
    if (config.tlsCert != null) {
      builder.keyManager(config.tlsCert.toFile(), config.tlsKey.toFile());
    }
    return builder.build();
  }

  /** Without this, Netty accepts a certificate from the CA for any host name. */
  private static void enableHostNameCheck(SslHandler handler) {
    SSLParameters parameters = handler.engine().getSSLParameters();
    parameters.setEndpointIdentificationAlgorithm("HTTPS");
    handler.engine().setSSLParameters(parameters);
  }

  static Payload createRequest(String route, Message message) {
    ByteBuf tags = TaggingMetadataCodec.createTaggingContent(ALLOCATOR, List.of(route));
    return createPayload(message.toByteArray(), MESSAGE_RSOCKET_ROUTING, tags);
  }

  private static Payload createPayload(byte[] data, WellKnownMimeType type, ByteBuf entry) {
    CompositeByteBuf metadata = ALLOCATOR.compositeBuffer();
    CompositeMetadataCodec.encodeAndAddMetadata(metadata, ALLOCATOR, type, entry);
    // DefaultPayload.create copies both buffers and releases them.
    return DefaultPayload.create(Unpooled.wrappedBuffer(data), metadata);
  }
}
