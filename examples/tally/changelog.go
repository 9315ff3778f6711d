package main

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A tableKey identifies one mentions partition's counts of one kind, by user or by window.
// Only the view that is assigned that partition writes them.
type tableKey struct {
	Partition int32  `json:"partition"`
	Kind      string `json:"kind"`
	IsWindow  bool   `json:"isWindow,omitempty"`
}

// A countKey is the key of a changelog record. The value is the count, or a tombstone for 0.
type countKey struct {
	tableKey
	Group string `json:"group"` // A user, or a window's start in UTC as RFC 3339.
	Item  string `json:"item"`
}

// countTables holds the changelog's current values, or increments to them.
type countTables map[tableKey]groupedCounts

func (c countTables) add(key countKey, delta int) {
	if c[key.tableKey] == nil {
		c[key.tableKey] = groupedCounts{}
	}
	c[key.tableKey].add(key.Group, key.Item, delta)
}

func (c countTables) addMention(partition int32, m mention) {
	window := m.At.UTC().Truncate(windowSeconds * time.Second).Format(time.RFC3339)
	c.add(countKey{tableKey{partition, m.Kind, false}, m.User, m.Item}, 1)
	c.add(countKey{tableKey{partition, m.Kind, true}, window, m.Item}, 1)
}

// buildUpdates returns the changelog records that add increments to c. It does not modify c.
func (c countTables) buildUpdates(increments countTables) (records []*kgo.Record) {
	for table, groups := range increments {
		// Windows use event time and never close. Only the oldest are evicted, so the
		// remaining windows are complete even with late posts.
		var evicted []string
		if table.IsWindow {
			starts := slices.AppendSeq(slices.Collect(maps.Keys(groups)), maps.Keys(c[table]))
			slices.Sort(starts)
			starts = slices.Compact(starts)
			evicted = starts[:max(0, len(starts)-maxWindows)]
		}
		for _, start := range evicted {
			delete(groups, start)
			for item := range c[table][start] {
				records = append(records, newCountRecord(countKey{table, start, item}, nil))
			}
		}
		for group, items := range groups {
			for item, delta := range items {
				records = append(records, newCountRecord(countKey{table, group, item}, []byte(strconv.Itoa(c[table][group][item]+delta))))
			}
		}
	}
	return records
}

func newCountRecord(key countKey, value []byte) *kgo.Record {
	encodedKey, _ := json.Marshal(key) // Marshal cannot fail on these field types.
	return &kgo.Record{Partition: key.Partition % partitionCount, Key: encodedKey, Value: value}
}

func decodeCountRecord(record *kgo.Record) (key countKey, count int, err error) {
	if err = json.Unmarshal(record.Key, &key); err == nil && record.Value != nil {
		count, err = strconv.Atoi(string(record.Value))
	}
	return key, count, err
}
