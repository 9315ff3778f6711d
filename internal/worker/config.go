package worker

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/wire"
)

// A Handler has either HandleRecord or HandleBatch. Both take the wire package's types.
type Handler struct {
	// HandleRecord appends a record's results to results.
	HandleRecord func(ctx context.Context, source *wire.Source, record *wire.Record, results []wire.Result) ([]wire.Result, error)
	// HandleBatch returns a Reply for each record, or an error for them all.
	HandleBatch func(ctx context.Context, delivery wire.Delivery) ([]Reply, error)
}

// A Reply is HandleBatch's results or error for one record.
type Reply struct {
	Results []wire.Result
	Err     error
}

// These constants are the defaults of Config, and of processor2's flags.
const (
	DefaultStage       = "127.0.0.1:7878"
	DefaultConcurrency = 1
	DefaultBatch       = 1
	DefaultTimeout     = wire.DefaultTimeout
	DefaultDrain       = DefaultTimeout + 10*time.Second
)

// Config has the same fields as pkg/worker's Config, which documents them.
type Config struct {
	Stages         []string
	Sink           string
	Sinks          map[string]string
	DiscardResults bool
	CreateTopics   bool
	Brokers        []string
	KafkaConfig    string

	Concurrency int
	Adaptive    bool
	Batch       int
	Timeout     time.Duration
	Drain       time.Duration

	Token                  string
	TLS                    bool
	TLSCA, TLSCert, TLSKey string
	BehindMesh             bool

	Name           string
	Admin          string
	Log            *zap.Logger
	TracerProvider trace.TracerProvider
}

func (c *Config) setDefaults() {
	if len(c.Stages) == 0 {
		c.Stages = []string{DefaultStage}
	}
	c.Stages = slices.Compact(slices.Sorted(slices.Values(c.Stages)))
	c.Sink, c.Sinks = sink.Routes{Default: c.Sink, BySource: c.Sinks}.String(), nil
	if routes, err := sink.ParseRoutes(c.Sink); err == nil {
		c.Sink = routes.String() // The stage compares its workers' values as text.
	}
	c.Concurrency = cmp.Or(c.Concurrency, DefaultConcurrency)
	c.Batch = cmp.Or(c.Batch, DefaultBatch)
	c.Timeout = cmp.Or(c.Timeout, DefaultTimeout)
	c.Drain = cmp.Or(c.Drain, DefaultDrain)
	c.TLS = c.TLS || c.TLSCA != "" || c.TLSCert != ""
	c.Log = cmp.Or(c.Log, zap.NewNop())
	if c.Name == "" {
		host, _ := os.Hostname() // Without a host name, the process id is sufficient.
		c.Name = fmt.Sprintf("%s/%d", host, os.Getpid())
	}
}

func (c *Config) validate() error {
	for _, stage := range c.Stages {
		if host, port, err := net.SplitHostPort(stage); err != nil || host == "" || port == "" {
			return usage.Errorf("--stage %q must be HOST:PORT, such as 127.0.0.1:7878", stage)
		}
	}
	switch {
	case c.Sink != "" && c.DiscardResults:
		return usage.Errorf("--sink and --discard-results contradict each other; give one")
	case c.Concurrency < 1 || c.Concurrency > wire.MaxSlots:
		return usage.Errorf("--concurrency must be from 1 to %d", wire.MaxSlots)
	case c.Batch < 1 || c.Batch > wire.MaxBatch:
		return usage.Errorf("--batch must be from 1 to %d", wire.MaxBatch)
	case c.Timeout < time.Millisecond || c.Timeout > wire.MaxTimeout:
		return usage.Errorf("--timeout must be from 1ms to %v", wire.MaxTimeout)
	case c.Drain < 0:
		return usage.Errorf("--drain must be positive")
	}
	_, err := sink.ParseRoutes(c.Sink)
	return err
}

// maxBytes limits the bytes of records held, and separately of results. It includes 1 MiB
// per slot, Kafka's default record size limit.
func (c *Config) maxBytes() int {
	return min(wire.DefaultMaxBytes+c.Concurrency<<20, 1<<30)
}
