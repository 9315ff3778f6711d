// Package stage consumes Kafka topics and serves their records to workers, only
// as they grant credit. It keeps keys in order, retries, writes dead letters and commits.
//
//	err := stage.Run(ctx, stage.Config{Topics: []string{"orders"}, Group: "billing"})
//
// processor1 is this package with flags. Import it to run a stage inside your own
// program, or to give it a Step.
package stage

import (
	"context"
	"net"
	"time"

	"go.uber.org/zap"

	engine "github.com/weirbridge/weir/internal/stage"
	"github.com/weirbridge/weir/internal/wire"
	"github.com/weirbridge/weir/pkg/worker"
)

// Order selects which records of a partition are processed sequentially.
type Order = engine.Order

// The values of Order.
const (
	// OrderKey runs each key's records one at a time. A null key has no order.
	OrderKey = engine.OrderKey
	// OrderPartition runs each partition's records one at a time.
	OrderPartition = engine.OrderPartition
	// OrderNone runs records concurrently, in any order.
	OrderNone = engine.OrderNone
)

// FailureAction selects what happens to a record that cannot be completed.
type FailureAction = engine.FailureAction

// The values of FailureAction.
const (
	// FailureDeadLetter writes the record to the dead-letter topic, and its key continues.
	FailureDeadLetter = engine.FailureDeadLetter
	// FailureHold leaves the record unfinished, and its key waits, until an operator retries
	// or skips it through Config.Admin. Each key then has one record in flight at a time,
	// even with batches.
	FailureHold = engine.FailureHold
)

// Config configures a stage. Topics and Group are required; the zero value of any other
// field is its default. Errors name fields by processor1's flags.
type Config struct {
	Topics []string
	Group  string
	// InstanceID makes this a static member: restarted within the session timeout, it
	// keeps its partitions without a rebalance. Each stage needs its own.
	InstanceID string
	// FromLatest starts at the end of each topic for which the group has no commit,
	// and FromEarliest at its start. Topics and partitions created later are always read
	// from their start. Default: KafkaConfig's auto.offset.reset, or else the start.
	FromLatest, FromEarliest bool
	// CreateTopics creates Topics and Sink if missing. Otherwise Run waits for them.
	CreateTopics bool
	// Brokers default to KafkaConfig's bootstrap.servers, or 127.0.0.1:9092.
	Brokers []string
	// KafkaConfig is the path of a .properties file, for TLS and SASL.
	KafkaConfig string

	// Order defaults to OrderKey.
	Order Order
	// Buffer bounds the bytes of records fetched ahead. A larger buffer lets other
	// keys proceed for longer while one is blocked. Default: 64 MiB.
	Buffer int64
	// Drain is how long a stop or rebalance waits for records in flight. Keep it
	// above the workers' Timeout, or calls may be repeated. Default: 70 s.
	Drain time.Duration
	// Rate limits the records sent per second, and MaxInFlight the records in flight,
	// over all of this stage's workers. Unbatched records of one key count as one in flight,
	// because they run one at a time. Default: no limit.
	Rate        float64
	MaxInFlight int

	// GroupRate and GroupMaxInFlight are the same limits over all of the group's stages, which
	// divide them by demand. If the stages' values differ, the lowest applies. Default: no limit.
	GroupRate        float64
	GroupMaxInFlight int
	// Schedule holds weekly windows that pause the group or lower its limits, each of the form
	// "DAYS HH:MM-HH:MM ZONE pause|rate=N|max-in-flight=N". Give every stage the same.
	Schedule []string

	// Priorities maps topics to priorities. Higher ones run first, and the default is 0. While
	// several have records waiting, the lower ones together get one delivery in ten.
	Priorities map[string]int
	// LatestOnly finishes a record without a call once a later record of its key is fetched.
	// Tombstones, keyless records and records that have been sent are exempt. It needs OrderKey.
	LatestOnly bool
	// Filter is a jq condition. A record that does not match finishes without a call, and one for
	// which it fails is dead-lettered. FairBy is a jq expression for a record's tenant. Tenants
	// share handler time, and a key is then in order only within a tenant. Give every stage the
	// same FairBy: a change repeats finished records. See docs/scheduling.md.
	Filter, FairBy string
	// SchemaRegistry is the URL of the registry that decodes records for Filter and FairBy.
	SchemaRegistry string

	// OnFailure defaults to FailureDeadLetter.
	OnFailure FailureAction
	// Attempts is the number of failures after which a record is dead-lettered. A failure
	// counts only if other records succeed meanwhile, so an outage does not count. Default: 7.
	Attempts int
	// RetryForever retries a failing record without limit. Its key stays blocked.
	RetryForever bool
	// Backoff is the delay before the first retry. It doubles up to BackoffMax.
	// Defaults: 1 s and 10 s. If only one is set, the other's default is adjusted so
	// that Backoff does not exceed BackoffMax.
	Backoff    time.Duration
	BackoffMax time.Duration
	// StuckAfter is how long a record may fail before it is dead-lettered, if no other
	// record is available to show that the handler is healthy. Default: it waits.
	StuckAfter time.Duration
	// DeadLetterTopic defaults to each topic's name followed by -dlt.
	DeadLetterTopic string

	// DegradedTimeout is how long failing records wait while the handler fails for unusually
	// many records, and succeeds for others. They are then dead-lettered. Default: 1 h.
	DegradedTimeout time.Duration
	// MaxConsecutiveRejections is how many rejected records in a row are dead-lettered. The
	// rest are held until a record succeeds, and then run once more. Default: 5.
	MaxConsecutiveRejections int
	// UnlimitedRejections dead-letters every rejected record at once.
	UnlimitedRejections bool

	// Sink makes the stage write the results, so that workers need no Kafka access.
	Sink string
	// Sinks maps a source topic to its own sink, in place of Sink. Without Sink, it must
	// have each of Topics.
	Sinks map[string]string
	// ExactlyOnce writes results, dead letters and offsets in one transaction. The
	// sink then has no duplicates; the handler may still see a record twice.
	ExactlyOnce bool

	// Listen is where workers connect. Default: 127.0.0.1:7878.
	// Admin serves the dashboard, status and metrics. Default: none.
	Listen, Admin string
	// Token must be presented by workers, and AdminToken for all of Admin but its
	// health and metrics. A non-loopback Admin needs AdminToken, and TLS or BehindMesh.
	Token, AdminToken string
	// TLSCert and TLSKey encrypt Listen, and a non-loopback Admin. TLSCA
	// makes workers present a certificate that it signed. They name PEM files,
	// which are read again when renewed. A non-loopback Listen needs TLS, and Token
	// or TLSCA.
	TLSCert, TLSKey, TLSCA string
	// BehindMesh states that a service mesh encrypts and authenticates Listen, and
	// encrypts Admin.
	BehindMesh bool

	// Log defaults to a no-op logger.
	Log *zap.Logger
	// Control, if set, lets the program read this stage's status, and control it and its group.
	Control *Control
	// OnListen is called with the bound addresses, which is useful with port 0.
	// admin may be nil.
	OnListen func(workers, admin net.Addr)
}

// A Control lets a program read its stage's Status(), and Pause() and Resume() it.
// The zero value is ready, and safe for concurrent use before, during and after
// Run. A Pause before Run applies when Run starts. ChangeGroup(ctx, GroupChange) pauses,
// resumes or limits the whole group, and returns nil once that is committed.
type Control = engine.Control

// A GroupChange sets those of Paused, MaxInFlight and Rate that are not nil, for every stage and
// across restarts. A limit of 0 means none. ResetLimits restores the limits of Config.
type GroupChange = engine.GroupChange

// Status has the State, Reason, Lag, GroupLag and Paused of /status. While the stage is not
// running, all but Paused are zero.
type Status = engine.Status

// A Record is the input of a Step, which may replace or modify Key, Value and Headers.
type Record struct {
	Key, Value []byte
	Headers    []worker.Header
	Timestamp  time.Time
	Topic      string
	Partition  int32
	Offset     int64
}

// A Step runs in the stage, before the worker's handler. It changes a record as it is
// sent, or drops it by returning false. It is called serially, only when a worker has
// granted credit, and again for each retry. Ordering and dead letters use the original
// record. Errors are classified like a worker.Handler's. ctx ends at the Timeout of the
// record's worker, which fails the record.
type Step func(ctx context.Context, record *Record) (keep bool, err error)

// Run serves until ctx ends, then waits for records in flight, commits and returns
// nil. It retries while a broker or topic is unavailable. It returns an error for an
// invalid Config, refused credentials, or a failed final commit.
func Run(ctx context.Context, config Config) error {
	return engine.Run(ctx, engine.Config(config), nil)
}

// RunWithStep is Run with step applied to each record.
func RunWithStep(ctx context.Context, step Step, config Config) error {
	return engine.Run(ctx, engine.Config(config), func(ctx context.Context, source wire.Source, content *wire.Content) (bool, error) {
		record := Record{
			Key: content.Key, Value: content.Value, Headers: content.Headers, Timestamp: time.UnixMilli(content.TimestampMs),
			Topic: source.Topic, Partition: source.Partition, Offset: content.Offset,
		}
		keep, err := step(ctx, &record)
		content.Key, content.Value, content.Headers = record.Key, record.Value, record.Headers
		return keep, err
	})
}
