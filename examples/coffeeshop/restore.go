package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"log"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// restoreBoard shows the coffees of earlier runs as served, and then closes s.restored.
func (s *shop) restoreBoard() error {
	for ; s.ctx.Err() == nil; time.Sleep(time.Second) {
		coffees, err := s.readCoffees()
		if err == nil {
			s.updateBoard(func(b *board) {
				for _, coffee := range coffees {
					b.addServed(coffee)
				}
			})
			close(s.restored)
			break
		}
		if s.ctx.Err() == nil {
			log.Print("Cannot read the finished orders; retrying: ", err)
		}
	}
	return nil
}

// readCoffees returns the sink's distinct orders, oldest first.
func (s *shop) readCoffees() ([]ticket, error) {
	topic, admin := s.name+"-coffees", kadm.NewClient(s.producer)
	starts, startErr := admin.ListStartOffsets(s.ctx, topic)
	ends, endErr := admin.ListCommittedOffsets(s.ctx, topic)
	if err := cmp.Or(startErr, endErr, starts.Error(), ends.Error()); errors.Is(err, kerr.UnknownTopicOrPartition) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	unread := ends[topic]
	maps.DeleteFunc(unread, func(partition int32, end kadm.ListedOffset) bool {
		return end.Offset <= starts[topic][partition].Offset
	})

	consumer, err := kgo.NewClient(slices.Concat(s.kafkaOptions, []kgo.Opt{
		kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.KeepControlRecords(), // A partition's last offset is often a transaction's marker.
	})...)
	if err != nil {
		return nil, err
	}
	defer consumer.Close()
	coffees := map[order]ticket{}
	for len(unread) > 0 && err == nil {
		fetches := consumer.PollFetches(s.ctx)
		for record := range fetches.RecordsAll() {
			var o order
			if !record.Attrs.IsControl() && json.Unmarshal(record.Value, &o) == nil {
				coffees[o] = ticket{order: o, readyAt: record.Timestamp}
			}
			if record.Offset+1 >= unread[record.Partition].Offset {
				delete(unread, record.Partition)
			}
		}
		err = fetches.Err()
	}
	return slices.SortedFunc(maps.Values(coffees), func(a, b ticket) int { return a.readyAt.Compare(b.readyAt) }), err
}
