// Command copy is the benchmark's upper bound: it copies one topic to another with franz-go, with
// no handler, group or commit. It runs until it is killed.
package main

import (
	"context"
	"flag"
	"log"
	"os"
	"runtime/debug"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	flushEachPoll := flag.Bool("flush", false, "flush after each poll, to minimize latency at the cost of throughput")
	flag.Parse()
	debug.SetGCPercent(400) // A higher GC percentage uses more memory to increase throughput.

	client, err := kgo.NewClient(
		kgo.SeedBrokers(os.Getenv("BROKER")),
		kgo.ConsumeTopics(os.Getenv("SOURCE")),
		kgo.FetchMaxBytes(8<<20),
		kgo.DefaultProduceTopic(os.Getenv("SINK")),
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ProducerBatchCompression(kgo.SnappyCompression()),
		kgo.ProducerBatchMaxBytes(1<<20),
		kgo.MaxBufferedRecords(100_000),
		kgo.MaxBufferedBytes(64<<20),
	)
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()
	for {
		fetches := client.PollFetches(ctx)
		exitOnError(nil, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			r.Topic = ""
			client.Produce(ctx, r, exitOnError)
		})
		if *flushEachPoll {
			exitOnError(nil, client.Flush(ctx))
		}
	}
}

func exitOnError(_ *kgo.Record, err error) {
	if err != nil {
		log.Fatal(err)
	}
}
