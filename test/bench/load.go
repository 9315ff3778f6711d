package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/test/bench/work"
)

// A load describes the contents of a source topic. Its records are deterministic.
type load struct {
	recordCount, valueSize, keyCount int
	partitionCount                   int
	delay                            delay
	format                           *format             // If format is set, values are orders, and valueSize is approximate.
	getKey                           func(index int) int // If getKey is set, it replaces round-robin key assignment.
}

func (l load) getPartition(key int) int { return key % l.partitionCount }

func (l load) getTopicName() string {
	name := fmt.Sprintf("backlog-%dx%d-keys%d-partitions%d-delay%d-%d-%d", l.recordCount, l.valueSize, l.keyCount, l.partitionCount,
		l.delay.usual.Microseconds(), l.delay.slow.Microseconds(), l.delay.slowInterval)
	if l.format != nil {
		name += "-" + l.format.name
	}
	return name
}

// A delay is a distribution of call times: slow with probability 1/slowInterval, otherwise usual.
type delay struct {
	usual, slow  time.Duration
	slowInterval int
}

func (d delay) sample(r *rand.Rand) time.Duration {
	if d.slowInterval > 0 && r.IntN(d.slowInterval) == 0 {
		return d.slow
	}
	return d.usual
}

// fillerText is text that snappy compresses to about half its size, like typical JSON.
var fillerText = func() (text []byte) {
	r := rand.New(rand.NewPCG(1, 1))
	for len(text) < 4<<20 {
		text = fmt.Appendf(text, `"account":"%016x","amount":%d,"currency":"EUR",`, r.Uint64(), r.IntN(1e6))
	}
	return text
}()

// A generator generates a load's records, for a topic that starts empty.
type generator struct {
	load
	random         *rand.Rand
	sequences      []int // sequences holds the next sequence number of each key.
	offsets        []int // offsets holds the next offset of each partition.
	generatedCount int
}

func newGenerator(l load) *generator {
	return &generator{load: l, random: rand.New(rand.NewPCG(1, 2)), sequences: make([]int, l.keyCount), offsets: make([]int, l.partitionCount)}
}

func (g *generator) nextRecord() *kgo.Record {
	key := g.generatedCount % g.keyCount
	if g.getKey != nil {
		key = g.getKey(g.generatedCount)
	}
	partition := g.getPartition(key)
	stamp := work.Stamp{Sequence: g.sequences[key], Offset: g.offsets[partition], Delay: g.delay.sample(g.random)}
	g.generatedCount++
	g.sequences[key]++
	g.offsets[partition]++

	return &kgo.Record{Key: strconv.AppendInt(nil, int64(key), 10), Value: g.encodeValue(stamp), Partition: int32(partition)}
}

func (g *generator) encodeValue(stamp work.Stamp) []byte {
	if g.format != nil {
		value, err := g.format.encode(newOrder(stamp))
		if err != nil {
			panic(err) // The order type and the schemas are constant, so this is a programming error.
		}
		return value
	}
	value := slices.Clone(fillerText[g.random.IntN(len(fillerText)-g.valueSize):][:g.valueSize])
	stamp.Encode(value)
	return value
}

// A loader writes to one source topic.
type loader struct {
	*kgo.Client
	failure atomic.Pointer[error]
}

func (b *broker) newLoader(topic string, options ...kgo.Opt) (*loader, error) {
	client, err := b.newClient(append(options, kgo.DefaultProduceTopic(topic), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(1<<20), kgo.MaxBufferedRecords(100_000), kgo.MaxBufferedBytes(64<<20))...)
	return &loader{Client: client}, err
}

func (l *loader) send(ctx context.Context, r *kgo.Record) {
	l.Produce(ctx, r, func(_ *kgo.Record, err error) {
		if err != nil {
			l.failure.Store(new(fmt.Errorf("produce to the source topic: %w", err)))
		}
	})
}

// write produces the next n records, and waits until all records produced so far are acknowledged.
func (l *loader) write(ctx context.Context, g *generator, n int) error {
	for range n {
		l.send(ctx, g.nextRecord())
	}
	err := l.Flush(ctx)
	if failure := l.failure.Load(); failure != nil {
		return *failure
	}
	return err
}

// preload returns a topic that contains l's records. The topic is reused across runs.
func (b *broker) preload(ctx context.Context, l load) (string, error) {
	topic := l.getTopicName()
	if err := b.createTopic(ctx, topic, l.partitionCount); err != nil {
		return "", err
	}
	switch n, err := b.countRecords(ctx, topic); {
	case err != nil || n == l.recordCount:
		return topic, err
	case n > 0:
		return "", fmt.Errorf("an interrupted run left %s partially loaded; run scripts/bench --stop", topic)
	}
	loader, err := b.newLoader(topic)
	if err != nil {
		return "", err
	}
	defer loader.Close()
	return topic, loader.write(ctx, newGenerator(l), l.recordCount)
}
