package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"
)

// A view counts its share of the mentions partitions into the changelog, and answers
// queries from a replica of the whole changelog and the regions.
type view struct {
	kafka *kafkaClient

	mu          sync.Mutex
	tables      countTables
	tallies     map[string]*tally // The key is mention.Kind.
	nextOffsets kadm.Offsets      // The replica contains all records before these offsets.
}

func newView(kafka *kafkaClient) *view {
	return &view{kafka: kafka, tables: countTables{}, tallies: map[string]*tally{"emoji": newTally(), "words": newTally()}}
}

func runView(ctx context.Context, kafka *kafkaClient, address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer listener.Close()

	v := newView(kafka)
	server := &http.Server{Handler: v.newRouter(), ReadTimeout: 10 * time.Second}
	group, ctx := errgroup.WithContext(ctx)
	context.AfterFunc(ctx, func() { _ = server.Close() })
	group.Go(func() error { return v.runReplica(ctx) })
	group.Go(func() error { return v.runCounter(ctx) })
	group.Go(func() error {
		if err := v.waitUntilCurrent(ctx); err != nil {
			return fmt.Errorf("cannot restore the counts: %w", err)
		}
		log.Print("The counts are at http://", listener.Addr())
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return group.Wait()
}

// waitUntilCurrent waits until the replica includes every mention that was committed before
// the call, so that no request sees partial counts.
func (v *view) waitUntilCurrent(ctx context.Context) error {
	admin := kadm.NewClient(v.kafka.Client)
	ends, err := admin.ListCommittedOffsets(ctx, v.kafka.mentions)
	if err = cmp.Or(err, ends.Error()); err != nil {
		return err
	}
	for ; ; time.Sleep(100 * time.Millisecond) {
		commits, err := admin.FetchOffsets(ctx, v.kafka.viewGroup)
		if err != nil && !kerr.IsRetriable(err) && !errors.Is(err, kerr.GroupIDNotFound) {
			return err
		}
		if hasReached(commits.Offsets(), ends) {
			break
		}
	}
	ends, err = admin.ListEndOffsets(ctx, v.kafka.changelog, v.kafka.regions)
	if err = cmp.Or(err, ends.Error()); err != nil {
		return err
	}
	return v.waitUntilApplied(ctx, ends)
}

// waitUntilApplied waits until the replica has reached ends.
func (v *view) waitUntilApplied(ctx context.Context, ends kadm.ListedOffsets) error {
	for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
		v.mu.Lock()
		isApplied := hasReached(v.nextOffsets, ends)
		v.mu.Unlock()
		if isApplied {
			return nil
		}
	}
	return ctx.Err()
}

func hasReached(offsets kadm.Offsets, ends kadm.ListedOffsets) bool {
	for topic, partitions := range ends {
		for partition, end := range partitions {
			if offsets[topic][partition].At < end.Offset {
				return false
			}
		}
	}
	return true
}

// runReplica applies the changelog and the regions, from their start, until ctx ends.
func (v *view) runReplica(ctx context.Context) error {
	consumer, err := kgo.NewClient(v.kafka.buildConsumerOptions(kgo.ConsumeTopics(v.kafka.changelog, v.kafka.regions))...)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for err == nil {
		fetches := consumer.PollFetches(ctx)
		v.mu.Lock()
		for record := range fetches.RecordsAll() {
			if !record.Attrs.IsControl() {
				v.applyRecord(record)
			}
			v.nextOffsets.AddOffset(record.Topic, record.Partition, record.Offset+1, -1)
		}
		v.mu.Unlock()
		err = fetches.Err()
	}
	return err
}

func (v *view) applyRecord(record *kgo.Record) {
	if record.Topic == v.kafka.regions {
		for _, t := range v.tallies {
			t.setRegion(string(record.Key), string(record.Value))
		}
		return
	}
	key, count, err := decodeCountRecord(record)
	if err != nil || v.tallies[key.Kind] == nil {
		log.Printf("Skipping %s:%d:%d, which is not a count", record.Topic, record.Partition, record.Offset)
		return
	}
	delta := count - v.tables[key.tableKey][key.Group][key.Item]
	v.tables.add(key, delta)
	v.tallies[key.Kind].addCount(key, delta)
}
