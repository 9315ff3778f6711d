package stage

import (
	"cmp"
	"context"
	"math"
	"net"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/kafka/sink"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/schedule"
	"github.com/weirbridge/weir/internal/tlsauth"
	"github.com/weirbridge/weir/internal/wire"
)

// Order selects which records of a partition are processed sequentially.
type Order string

// These constants are the values of Order.
const (
	OrderKey       Order = "key"
	OrderPartition Order = "partition"
	OrderNone      Order = "none"
)

// FailureAction selects what happens to a record that cannot be completed.
type FailureAction string

// These constants are the values of FailureAction.
const (
	FailureDeadLetter FailureAction = "dead-letter"
	FailureHold       FailureAction = "hold"
)

// These constants are the defaults of Config's fields, and of processor1's flags. If
// only one of Backoff and BackoffMax is set, the other's default is adjusted so that
// Backoff <= BackoffMax.
const (
	DefaultOrder      = OrderKey
	DefaultBuffer     = 64 << 20
	DefaultDrain      = 70 * time.Second
	DefaultAttempts   = 7
	DefaultBackoff    = time.Second
	DefaultBackoffMax = 10 * time.Second
	DefaultListen     = "127.0.0.1:7878"

	DefaultOnFailure                = FailureDeadLetter
	DefaultDegradedTimeout          = time.Hour
	DefaultMaxConsecutiveRejections = 5
)

// A Step changes a record as it is sent, or drops it.
type Step func(ctx context.Context, source wire.Source, record *wire.Content) (keep bool, err error)

// Config is pkg/stage's Config, which documents it.
type Config struct {
	Topics       []string
	Group        string
	InstanceID   string
	FromLatest   bool
	FromEarliest bool
	CreateTopics bool
	Brokers      []string
	KafkaConfig  string

	Order       Order
	Buffer      int64
	Drain       time.Duration
	Rate        float64
	MaxInFlight int

	GroupRate        float64
	GroupMaxInFlight int
	Schedule         []string

	Priorities     map[string]int
	LatestOnly     bool
	Filter, FairBy string
	SchemaRegistry string

	OnFailure       FailureAction
	Attempts        int
	RetryForever    bool
	Backoff         time.Duration
	BackoffMax      time.Duration
	StuckAfter      time.Duration
	DeadLetterTopic string

	DegradedTimeout          time.Duration
	MaxConsecutiveRejections int
	UnlimitedRejections      bool

	Sink        string
	Sinks       map[string]string
	ExactlyOnce bool

	Listen, Admin          string
	Token, AdminToken      string
	TLSCert, TLSKey, TLSCA string
	BehindMesh             bool

	Log      *zap.Logger
	Control  *Control
	OnListen func(workers, admin net.Addr)
}

func (c *Config) setDefaults() {
	c.Topics = slices.Compact(slices.Sorted(slices.Values(c.Topics)))
	c.Order = cmp.Or(c.Order, DefaultOrder)
	c.Buffer = cmp.Or(c.Buffer, DefaultBuffer)
	c.Drain = cmp.Or(c.Drain, DefaultDrain)
	c.OnFailure = cmp.Or(c.OnFailure, DefaultOnFailure)
	c.Attempts = cmp.Or(c.Attempts, DefaultAttempts)
	if c.RetryForever {
		c.Attempts = 0
	}
	c.Backoff = cmp.Or(c.Backoff, min(DefaultBackoff, cmp.Or(c.BackoffMax, DefaultBackoff)))
	c.BackoffMax = cmp.Or(c.BackoffMax, max(DefaultBackoffMax, c.Backoff))
	c.DegradedTimeout = cmp.Or(c.DegradedTimeout, DefaultDegradedTimeout)
	c.MaxConsecutiveRejections = cmp.Or(c.MaxConsecutiveRejections, DefaultMaxConsecutiveRejections)
	if c.UnlimitedRejections {
		c.MaxConsecutiveRejections = 0
	}
	c.Sink, c.Sinks = sink.Routes{Default: c.Sink, BySource: c.Sinks}.String(), nil
	c.Listen = cmp.Or(c.Listen, DefaultListen)
	c.Control = cmp.Or(c.Control, new(Control))
	c.Log = cmp.Or(c.Log, zap.NewNop())
}

func (c *Config) validate() error {
	switch {
	case len(c.Topics) == 0:
		return usage.Errorf("--topic is required: set it to a topic to consume")
	case c.Group == "":
		return usage.Errorf("--group is required: set it to a consumer group id")
	case !slices.Contains([]Order{OrderKey, OrderPartition, OrderNone}, c.Order):
		return usage.Errorf("--order must be key, partition or none, not %q", c.Order)
	case c.OnFailure != FailureDeadLetter && c.OnFailure != FailureHold:
		return usage.Errorf("--on-failure must be dead-letter or hold, not %q", c.OnFailure)
	case c.FromLatest && c.FromEarliest:
		return usage.Errorf("set only one of FromLatest and FromEarliest")
	case c.Buffer < 64<<10:
		return usage.Errorf("--buffer must be at least 64KiB")
	case c.Drain < 0 || c.Drain > time.Hour:
		return usage.Errorf("--drain must be positive, and at most 1h")
	case c.Attempts < 0 || c.MaxInFlight < 0 || c.Rate < 0 || math.IsNaN(c.Rate) || c.Rate > 1e9:
		return usage.Errorf("--attempts, --rate and --max-in-flight must be positive, or 0 for no limit")
	case c.MaxConsecutiveRejections < 0:
		return usage.Errorf("--max-consecutive-rejections must be positive, or 0 for no limit")
	case c.Backoff < 0 || c.StuckAfter < 0 || c.DegradedTimeout < 0:
		return usage.Errorf("--backoff, --stuck-after and --degraded-timeout must be positive")
	case c.BackoffMax < c.Backoff:
		return usage.Errorf("--backoff-max (%v) must be at least --backoff (%v)", c.BackoffMax, c.Backoff)
	case c.ExactlyOnce && c.Sink == "":
		return usage.Errorf("--exactly-once needs the stage to write the results; move --sink from processor2 to processor1")
	}
	routes, err := sink.ParseRoutes(c.Sink)
	if c.Sink != "" {
		if err := cmp.Or(err, routes.CheckSources(c.Topics), routes.CheckSinks(c.Topics)); err != nil {
			return err
		}
	}
	for _, name := range slices.Concat(c.Topics, c.getDeadLetterTopics()) {
		if err := kafka.CheckTopicName(name); err != nil {
			return err
		}
	}
	for _, name := range c.getDeadLetterTopics() {
		if slices.Contains(routes.ListTopics(), name) || slices.Contains(c.Topics, name) {
			return usage.Errorf("dead letters would go to %s, which is also a --topic or the --sink; choose another with --dlt", name)
		}
	}
	_, scheduleErr := schedule.Parse(c.Schedule)
	if err := cmp.Or(c.getGroupLimits().Validate("--group-max-in-flight", "--group-rate"), scheduleErr); err != nil {
		return usage.Errorf("%v", err)
	}
	return cmp.Or(c.validateScheduling(), c.validateExposure())
}

func (c *Config) getGroupLimits() groupstate.Limits {
	return groupstate.Limits{MaxInFlight: c.GroupMaxInFlight, Rate: c.GroupRate}
}

// validateExposure rejects a non-loopback address that lacks encryption or authentication.
func (c *Config) validateExposure() error {
	for flag, address := range map[string]string{"--listen": c.Listen, "--admin": cmp.Or(c.Admin, c.Listen)} {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return usage.Errorf("%s %q must be HOST:PORT, such as 127.0.0.1:7878", flag, address)
		}
	}
	encrypted, authenticated := c.TLSCert != "", c.Token != "" || c.TLSCA != ""
	if !tlsauth.IsLoopback(c.Listen) && !c.BehindMesh && (!encrypted || !authenticated) {
		return usage.Errorf("--listen %s is not a loopback address, so it needs TLS (--tls-cert and --tls-key) and authentication (--token-file or --tls-ca); if a mesh provides both, set --behind-mesh", c.Listen)
	}
	if c.Admin != "" && !tlsauth.IsLoopback(c.Admin) && c.AdminToken == "" {
		return usage.Errorf("--admin %s is not a loopback address, so it needs --admin-token-file", c.Admin)
	}
	if c.Admin != "" && !tlsauth.IsLoopback(c.Admin) && !encrypted && !c.BehindMesh {
		return usage.Errorf("--admin %s is not a loopback address, so its token needs TLS (--tls-cert and --tls-key); if a mesh encrypts it, set --behind-mesh", c.Admin)
	}
	return nil
}

func (c *Config) getSinkRoutes() sink.Routes {
	routes, _ := sink.ParseRoutes(c.Sink) // validate has checked c.Sink.
	return routes
}

func (c *Config) getDeadLetterTopic(source string) string {
	return cmp.Or(c.DeadLetterTopic, deadletter.FormatDefaultTopic(source))
}

func (c *Config) getDeadLetterTopics() []string {
	var names []string
	for _, topic := range c.Topics {
		names = append(names, c.getDeadLetterTopic(topic))
	}
	return slices.Compact(names)
}
