// Package worker runs a handler for a Weir stage. It requests only as many records as the
// handler has capacity for, and writes the results to a sink topic.
//
//	err := worker.Run(ctx, worker.Func(price), worker.Config{Sink: "priced", Concurrency: 8})
//
// The stage is responsible for ordering, retries, dead letters and commits.
package worker

import (
	"context"
	"errors"
	"io"
	"time"

	"go.opentelemetry.io/otel/trace"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/wire"
	engine "github.com/weirbridge/weir/internal/worker"
)

// Config sets up a worker. The zero value of each field is its default. Errors
// name fields by processor2's flags: Concurrency is --concurrency, and so on.
type Config struct {
	// Stages are HOST:PORT addresses. The worker connects to every address that each name
	// resolves to, and follows DNS changes. Default: 127.0.0.1:7878.
	Stages []string
	// Sink is the topic for results. Leave it empty if the stage has the sink, or
	// with DiscardResults; the worker then needs no Kafka.
	Sink string
	// Sinks maps a source topic to its own sink, in place of Sink. Without Sink, it must
	// have every topic of the stages.
	Sinks          map[string]string
	DiscardResults bool
	// CreateTopics creates Sink if it is missing. Otherwise Run waits for it.
	CreateTopics bool
	// Brokers default to KafkaConfig's bootstrap.servers, or 127.0.0.1:9092.
	Brokers []string
	// KafkaConfig is the path of a .properties file, for TLS and SASL.
	KafkaConfig string

	// Concurrency is the most calls that ever run at once. Default: 1.
	Concurrency int
	// Adaptive makes Concurrency a ceiling, and searches for the concurrency at which the
	// handler's latency starts to rise.
	Adaptive bool
	// Batch is the most records for one credit. A BatchHandler gets them in one
	// call; any other gets them one by one, which saves time only if calls take
	// microseconds. The worker never waits to fill a batch. Default: 1.
	Batch int
	// Timeout ends a call's context, and fails its records. Default: 60 s.
	Timeout time.Duration
	// Drain is how long running calls may continue after Run's context ends. Keep it above
	// Timeout, or a shutdown may repeat calls. Default: 70 s.
	Drain time.Duration

	// Token is the stage's bearer token.
	Token string
	// TLS encrypts the connection, trusting the system's roots. TLSCA, to trust a private
	// authority, or TLSCert and TLSKey, for a client certificate, imply it. They
	// name PEM files, which are read again when renewed.
	TLS                    bool
	TLSCA, TLSCert, TLSKey string
	// BehindMesh states that a service mesh encrypts the connection, so that Token may
	// be sent without TLS.
	BehindMesh bool

	// Name is shown in the stage's status. Default: the host's name and the process id.
	Name string
	// Admin is an address for /metrics, /healthz and /readyz. Default: none.
	Admin string
	// Log defaults to a no-op logger.
	Log *zap.Logger
	// TracerProvider, if set, gets a span for each call.
	TracerProvider trace.TracerProvider
}

// Run serves handler until ctx ends, then lets running calls finish, settles them and
// returns nil. It retries while a stage, broker or topic is missing. It returns an error
// for an invalid Config, and if a stage rejects the worker before any has accepted it.
func Run(ctx context.Context, handler Handler, config Config) error {
	if handler == nil {
		return errors.New("worker.Run: handler is nil")
	}
	err := engine.Run(ctx, adaptHandler(handler), engine.Config(config))
	if closer, ok := handler.(io.Closer); ok {
		err = errors.Join(err, closer.Close())
	}
	return err
}

func adaptHandler(handler Handler) engine.Handler {
	batcher, takesBatches := handler.(BatchHandler)
	if !takesBatches {
		return engine.Handler{HandleRecord: func(ctx context.Context, source *wire.Source, record *wire.Record, buffer []wire.Result) ([]wire.Result, error) {
			results, err := handler.Handle(ctx, toPublicRecord(source, record))
			return appendResults(buffer, results), err
		}}
	}
	return engine.Handler{HandleBatch: func(ctx context.Context, delivery wire.Delivery) ([]engine.Reply, error) {
		records := make([]Record, len(delivery.Records))
		for i := range records {
			records[i] = toPublicRecord(&delivery.Sources[delivery.Records[i].Source], &delivery.Records[i])
		}
		replies, err := batcher.HandleBatch(ctx, records)
		adapted := make([]engine.Reply, len(replies))
		allResults := make([]wire.Result, 0, len(replies))
		for i, reply := range replies {
			allResults = appendResults(allResults, reply.Results)
			adapted[i] = engine.Reply{Results: allResults[len(allResults)-len(reply.Results):], Err: reply.Err}
		}
		return adapted, err
	}}
}

func toPublicRecord(source *wire.Source, r *wire.Record) Record {
	return Record{
		Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: time.UnixMilli(r.TimestampMs),
		Topic: source.Topic, Partition: source.Partition, Offset: r.Offset,
		Attempt: int(r.Retries) + 1, idempotencyPrefix: source.IdempotencyPrefix, replayedKey: r.IdempotencyKey,
	}
}

func appendResults(buffer []wire.Result, results []Result) []wire.Result {
	for _, result := range results {
		buffer = append(buffer, wire.Result(result))
	}
	return buffer
}
