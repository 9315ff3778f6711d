// Command handler is a Go worker that rejects every record.
package main

import (
	"context"
	"errors"
	"flag"
	"log"
	"os/signal"
	"syscall"

	"github.com/weirbridge/weir/pkg/worker"
)

var errRejected = worker.Reject(errors.New("every record is rejected"))

func main() {
	stage, concurrency := flag.String("stage", "", "the stage's address"), flag.Int("concurrency", 1, "the maximum number of concurrent calls")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	reject := func(context.Context, worker.Record) ([]worker.Result, error) { return nil, errRejected }
	err := worker.Run(ctx, worker.HandlerFunc(reject), worker.Config{Stages: []string{*stage}, Concurrency: *concurrency, DiscardResults: true})
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
