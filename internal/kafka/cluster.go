// Package kafka creates Kafka clients from --brokers and --kafka-config, describes,
// creates and reads topics, and adds causes and remedies to client errors.
package kafka

import (
	"context"
	"crypto/tls"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/plugin/kzap"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka/clientconfig"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/internal/transport/socket"
)

const (
	defaultBroker = "127.0.0.1:9092"
	dialTimeout   = 5 * time.Second

	// By default franz-go waits 5 s between metadata requests, and up to 5 s between retries,
	// so a leader change would stall a client for that long.
	metadataMinAge = 250 * time.Millisecond
	initialBackoff = 50 * time.Millisecond
	maxBackoff     = 800 * time.Millisecond
	// Only the periodic metadata refresh detects added partitions.
	metadataMaxAge = 10 * time.Second
)

// A Cluster holds the connection settings of one Kafka cluster. It is safe for concurrent
// use, and does not need to be closed.
type Cluster struct {
	seeds  []string
	config clientconfig.Config
	log    *zap.Logger
	dial   func(ctx context.Context, network, address string) (net.Conn, error)

	mu    sync.Mutex
	hooks []kgo.Hook
}

// Open reads configFile unless it is empty, and performs no network I/O. The seed brokers
// are brokers, or else the file's bootstrap.servers, or else 127.0.0.1:9092. All of its
// errors are usage errors. log may be nil.
func Open(brokers []string, configFile string, log *zap.Logger) (*Cluster, error) {
	if log == nil {
		log = zap.NewNop()
	}
	c := &Cluster{log: log, dial: new(net.Dialer).DialContext}
	var err error
	if configFile != "" {
		if c.config, err = clientconfig.Load(configFile, log); err != nil {
			return nil, usage.Errorf("--kafka-config %s: %w", configFile, err)
		}
	}
	if c.seeds, err = clientconfig.ParseBrokers(brokers...); err != nil {
		return nil, usage.Errorf("--brokers: %w", err)
	}
	if len(c.seeds) == 0 {
		c.seeds = c.config.Brokers
	}
	if len(c.seeds) == 0 {
		c.seeds = []string{defaultBroker}
	}
	return c, nil
}

// ConsumerSettings are the --kafka-config settings that apply to a consumer group.
type ConsumerSettings = clientconfig.ConsumerSettings

// ConsumerSettings returns the consumer settings of the --kafka-config file.
func (c *Cluster) ConsumerSettings() ConsumerSettings { return c.config.Consumer }

// SetDialer replaces the TCP dialer, for tests on a virtual network. Call it before
// the first client is created.
func (c *Cluster) SetDialer(dial func(ctx context.Context, network, address string) (net.Conn, error)) {
	c.dial = dial
}

// AddHooks adds hooks to every client that is created after the call.
func (c *Cluster) AddHooks(hooks ...kgo.Hook) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hooks = append(c.hooks, hooks...)
}

// NewClient creates a client, which the caller must close. opts override the defaults.
// franz-go's log is enabled only if the Cluster's logger is at debug level.
func (c *Cluster) NewClient(opts ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(c.BuildClientOptions(), opts...)...)
}

// BuildClientOptions returns the default options of NewClient.
func (c *Cluster) BuildClientOptions() []kgo.Opt {
	c.mu.Lock()
	hooks := slices.Clone(c.hooks)
	c.mu.Unlock()

	defaults := []kgo.Opt{
		kgo.SeedBrokers(c.seeds...),
		kgo.Dialer(c.Dial),
		kgo.ClientID("weir"),
		kgo.MetadataMinAge(metadataMinAge),
		kgo.MetadataMaxAge(metadataMaxAge),
		kgo.RetryBackoffFn(computeBackoff),
		kgo.WithHooks(hooks...),
	}
	if c.config.ClientID != "" {
		defaults = append(defaults, kgo.ClientID(c.config.ClientID))
	}
	if c.config.Rack != "" {
		defaults = append(defaults, kgo.Rack(c.config.Rack))
	}
	if len(c.config.Compression) > 0 {
		// The client modifies the slice, and clients are created concurrently.
		defaults = append(defaults, kgo.ProducerBatchCompression(slices.Clone(c.config.Compression)...))
	}
	if c.config.SASL != nil {
		defaults = append(defaults, kgo.SASL(c.config.SASL))
	}
	if c.log.Core().Enabled(zap.DebugLevel) {
		// franz-go's debug level logs several lines for each request, so use its info level.
		defaults = append(defaults, kgo.WithLogger(kzap.New(c.log.Named("kafka"), kzap.Level(kgo.LogLevelInfo))))
	}
	return defaults
}

// computeBackoff returns the jittered retry delay after failureCount failures. It is less
// than 1 s.
func computeBackoff(failureCount int) time.Duration {
	delay := min(initialBackoff<<min(max(failureCount-1, 0), 8), maxBackoff)
	return delay - delay/5 + rand.N(2*delay/5)
}

// Dial connects to a broker, and performs the TLS handshake if the config enables TLS. It
// times out after 5 s.
func (c *Cluster) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := c.dial(ctx, network, address)
	if conn = socket.Wrap(conn); err != nil || c.config.GetTLS == nil {
		return conn, err
	}
	config := c.config.GetTLS().Clone()
	config.ServerName, _, _ = net.SplitHostPort(address)
	tlsauth.AcceptCommonName(config)
	tlsConn := tls.Client(conn, config)
	if err := tlsConn.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, &handshakeError{err}
	}
	return tlsConn, nil
}

// A handshakeError distinguishes a failed TLS handshake from a failed TCP connection.
type handshakeError struct{ cause error }

func (e *handshakeError) Error() string { return "TLS handshake: " + e.cause.Error() }
func (e *handshakeError) Unwrap() error { return e.cause }
