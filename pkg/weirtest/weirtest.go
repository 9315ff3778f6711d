// Package weirtest runs a handler through the real stage, transport and worker, on a
// broker inside the process. A test needs nothing installed.
package weirtest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/devbroker"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

const (
	sourceTopic     = "source"
	sinkTopic       = "sink"
	deadLetterTopic = "source-dlt"
	group           = "weirtest"
	anyPort         = "127.0.0.1:0"
)

// Config sets up the pipeline. The zero value of each field is its default.
type Config struct {
	// Concurrency, Batch and Timeout are as in worker.Config, with its defaults.
	Concurrency, Batch int
	Timeout            time.Duration
	// Attempts is as in stage.Config. Default: 3, a few milliseconds apart. A
	// failing record is dead-lettered after a second if no other record can run, or if
	// many fail. A rejected record always is at once.
	Attempts int
	// Deadline bounds the whole run. Default: 30 s.
	Deadline time.Duration
	// Log defaults to a no-op logger.
	Log *zap.Logger
}

// Records makes a record with no key for each value.
func Records(values ...string) []worker.Record {
	records := make([]worker.Record, len(values))
	for i, value := range values {
		records[i].Value = []byte(value)
	}
	return records
}

// Run writes the Key, Value, Headers and Timestamp of each record to a topic of
// one partition, so that a record's offset is its index, and blocks until all
// are finished. Like worker.Run it closes a handler that is an io.Closer.
//
// As in production, a handler that is unavailable, or fails for every record that
// is left, makes them wait. If ctx or Deadline ends first, Run returns what has
// been written, and an error with the stage's reason. Runs share nothing.
func Run(ctx context.Context, handler worker.Handler, records []worker.Record, config Config) (Output, error) {
	broker, err := devbroker.Start(devbroker.Config{Partitions: 1, Topics: []string{sourceTopic, sinkTopic}})
	if err != nil {
		return Output{}, err
	}
	defer broker.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.DefaultProduceTopic(sourceTopic))
	if err != nil {
		return Output{}, err
	}
	defer client.Close()
	input := make([]*kgo.Record, len(records))
	for i, r := range records {
		input[i] = &kgo.Record{Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp}
	}
	if err := client.ProduceSync(ctx, input...).FirstErr(); err != nil {
		return Output{}, fmt.Errorf("writing the records: %w", err)
	}

	runErr := runPipeline(ctx, broker.Address, handler, config, func(ctx context.Context) bool {
		offsets, _ := kadm.NewClient(client).FetchOffsets(ctx, group) // After an error, the next poll retries.
		committed, _ := offsets.Lookup(sourceTopic, 0)
		return committed.At >= int64(len(records))
	})
	output, err := readOutput(context.WithoutCancel(ctx), broker.Address)
	return output, errors.Join(runErr, err)
}

// runPipeline runs a stage and a worker until isFinished returns true, and stops them.
func runPipeline(ctx context.Context, broker string, handler worker.Handler, config Config, isFinished func(context.Context) bool) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(config.Deadline, 30*time.Second))
	defer cancel()
	// The stage and the worker outlive ctx, so that fetchStallReason can query the stage.
	runCtx, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	defer stop(nil)

	admin := make(chan net.Addr, 1)
	startWorker := func(stageAddress, adminAddress net.Addr) {
		admin <- adminAddress
		goroutines.Go(func() {
			stop(worker.Run(runCtx, handler, worker.Config{
				Brokers: []string{broker}, Stages: []string{stageAddress.String()}, Sink: sinkTopic, Log: config.Log,
				Concurrency: config.Concurrency, Batch: config.Batch, Timeout: config.Timeout, Drain: time.Second,
			}))
		})
	}
	goroutines.Go(func() {
		stop(stage.Run(runCtx, stage.Config{
			Brokers: []string{broker}, Topics: []string{sourceTopic}, Group: group, DeadLetterTopic: deadLetterTopic, CreateTopics: true,
			Listen: anyPort, Admin: anyPort, OnListen: startWorker, Log: config.Log, Drain: time.Second,
			Attempts: cmp.Or(config.Attempts, 3), Backoff: 5 * time.Millisecond, BackoffMax: 50 * time.Millisecond, StuckAfter: time.Second,
			DegradedTimeout: time.Second, UnlimitedRejections: true,
		}))
	})

	var adminAddress net.Addr
	for poll := time.Tick(10 * time.Millisecond); adminAddress == nil || !isFinished(ctx); {
		select {
		case adminAddress = <-admin:
		case <-poll:
		case <-runCtx.Done():
			return context.Cause(runCtx)
		case <-ctx.Done():
			return fmt.Errorf("records are unfinished: %s (%w)", fetchStallReason(runCtx, adminAddress), ctx.Err())
		}
	}
	return nil
}

func fetchStallReason(ctx context.Context, admin net.Addr) string {
	if admin == nil {
		return "the stage has not started"
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+admin.String()+"/status", nil)
	if err != nil {
		return err.Error()
	}
	// A Transport of its own, since tests often replace the default one.
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer func() { _ = response.Body.Close() }()
	var status struct{ Reason string }
	if err := json.NewDecoder(response.Body).Decode(&status); err != nil {
		return err.Error()
	}
	return status.Reason
}
