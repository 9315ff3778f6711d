package consumer

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// A fetchPool lets the client reuse one batch's memory for another. That is safe
// because the scheduler copies every record before it is recycled.
//
// A slice with over twice the capacity that a batch needs is discarded. Otherwise each
// of a poll's small batches could retain as much memory as the largest batch.
type fetchPool struct{ records, bytes sync.Pool }

// GetRecords implements kgo.PoolRecords.
func (p *fetchPool) GetRecords(n int) []kgo.Record {
	if records := getPooledSlice[kgo.Record](&p.records); !isOversized(records, n) {
		return records
	}
	return nil
}

// PutRecords implements kgo.PoolRecords.
func (p *fetchPool) PutRecords(records []kgo.Record) { p.records.Put(&records) }

// GetDecompressBytes implements kgo.PoolDecompressBytes.
func (p *fetchPool) GetDecompressBytes([]byte, kgo.CompressionCodecType) []byte {
	return getPooledSlice[byte](&p.bytes)
}

// PutDecompressBytes implements kgo.PoolDecompressBytes.
func (p *fetchPool) PutDecompressBytes(bytes []byte) {
	if cap(bytes) <= 2<<20 {
		p.bytes.Put(&bytes)
	}
}

// shrinkToFit copies a decompressed batch if its slice is oversized.
func shrinkToFit(batch []byte) []byte {
	if isOversized(batch, len(batch)) {
		return slices.Clone(batch)
	}
	return batch
}

func isOversized[T any](slice []T, length int) bool { return cap(slice) > 2*length }

func getPooledSlice[T any](pool *sync.Pool) []T {
	if pooled, ok := pool.Get().(*[]T); ok {
		return (*pooled)[:0]
	}
	return nil
}
