// Package generator generates numbered JSON records.
package generator

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/cli/input"
)

// MaxSkewedKeys limits the size of cumulativeWeights, which uses 8 bytes per key.
const MaxSkewedKeys = 10_000_000

// A Config describes generated records.
type Config struct {
	Size int     // Shorter values are padded to this many bytes.
	Keys int     // Records get the keys key-1 to key-<Keys>, or none if 0.
	Skew float64 // Key n has weight 1/n^Skew. 0 selects keys round-robin.
	Seed uint64
}

// New returns an unbounded source of values such as
//
//	{"seq":1,"time":"2026-05-04T09:30:00.000Z"}
//
// where seq counts from 1, so that a sink can be checked for loss and order.
func New(config Config) *Generator {
	g := &Generator{Config: config, random: rand.New(rand.NewPCG(config.Seed, 0))}
	if config.Skew > 0 {
		// rand.Zipf requires an exponent above 1, and real traffic often has a lower one.
		g.cumulativeWeights = make([]float64, config.Keys)
		totalWeight := 0.0
		for i := range g.cumulativeWeights {
			totalWeight += math.Pow(float64(i+1), -config.Skew)
			g.cumulativeWeights[i] = totalWeight
		}
	}
	return g
}

// A Generator implements producer.Source.
type Generator struct {
	Config
	random            *rand.Rand
	cumulativeWeights []float64 // Indexed by key; nil if Skew is 0.
	padding           []byte
	sequence          int64
}

func (g *Generator) Scan(_ context.Context, maxBytes int) (bool, error) {
	g.sequence++
	if g.Size > maxBytes {
		return false, input.ErrTooLarge
	}
	return true, nil
}

func (g *Generator) DescribePosition() string {
	return fmt.Sprintf("record %d, of --size %d,", g.sequence, g.Size)
}

func (g *Generator) Record() *kgo.Record {
	now := time.Now()
	// Records with no key are assigned to partitions round-robin.
	partition := int32((g.sequence - 1) % math.MaxInt32)
	return &kgo.Record{Key: g.generateKey(), Value: g.generateValue(now), Timestamp: now, Partition: partition}
}

func (g *Generator) generateKey() []byte {
	if g.Keys == 0 {
		return nil
	}
	index := int((g.sequence - 1) % int64(g.Keys))
	if g.cumulativeWeights != nil {
		index, _ = slices.BinarySearch(g.cumulativeWeights, g.random.Float64()*g.cumulativeWeights[g.Keys-1])
	}
	return strconv.AppendInt(append(make([]byte, 0, 16), "key-"...), int64(index+1), 10)
}

func (g *Generator) generateValue(now time.Time) []byte {
	value := append(make([]byte, 0, max(g.Size, 64)), `{"seq":`...)
	value = strconv.AppendInt(value, g.sequence, 10)
	value = append(value, `,"time":"`...)
	value = now.UTC().AppendFormat(value, "2006-01-02T15:04:05.000Z")
	value = append(value, '"')

	const paddingPrefix, paddingSuffix = `,"pad":"`, `"}`
	if paddingLength := g.Size - len(value) - len(paddingPrefix) - len(paddingSuffix); paddingLength >= 0 {
		if g.padding == nil {
			g.padding = bytes.Repeat([]byte("x"), g.Size)
		}
		return append(append(append(value, paddingPrefix...), g.padding[:paddingLength]...), paddingSuffix...)
	}
	for len(value) < g.Size-1 {
		value = append(value, ' ')
	}
	return append(value, '}')
}
