package consumer

import (
	"errors"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/wire"
)

const (
	maxConcurrentFetches = 4
	// fetchedRecordOverhead is the memory that a fetched record uses in addition to its bytes.
	fetchedRecordOverhead = 350
	maxBatchBytes         = 2 * wire.MaxRecordBytes
	maxFetchBytes         = 32 << 20
	minDecompressBudget   = 8 << 20
)

var errDecompressBudgetExceeded = errors.New("the decompression budget of this poll is exhausted")

// A fetchSizer bounds the memory of fetched records. Kafka's fetch limits count
// compressed bytes, which can expand a thousandfold.
//
// It starts with one batch per fetch, and then requests targetBytes divided by the
// highest recent expansion ratio. If the ratio rises suddenly, it stops decompressing
// at budgetBytes per poll, and the client fetches the remainder again.
type fetchSizer struct {
	targetBytes, budgetBytes int64
	decompressor             kgo.Decompressor
	pool                     *fetchPool

	mu                sync.Mutex
	expansion         float64 // expansion is a decaying maximum of memory bytes per fetched byte; 0 before the first batch.
	maxExpansion      float64 // maxExpansion is the highest expansion ratio since the last poll.
	decompressedBytes int64   // decompressedBytes counts the bytes decompressed since the last poll.
}

func newFetchSizer(bufferBytes int64) (*fetchSizer, error) {
	// franz-go provides a size-limited decompressor only through a client. This one never connects.
	pool := new(fetchPool)
	client, err := kgo.NewClient(kgo.MaxDecompressBatchBytes(maxBatchBytes), kgo.WithPools(pool))
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return &fetchSizer{
		targetBytes: bufferBytes / 4 / maxConcurrentFetches, budgetBytes: max(bufferBytes/4, minDecompressBudget),
		decompressor: client.OptValue(kgo.WithDecompressor).(kgo.Decompressor), pool: pool,
	}, nil
}

func (s *fetchSizer) getClientOptions() []kgo.Opt {
	return []kgo.Opt{
		kgo.FetchMaxBytes(1), kgo.FetchMaxPartitionBytes(1), kgo.MaxConcurrentFetches(maxConcurrentFetches),
		kgo.WithDecompressor(s), kgo.WithHooks(s), kgo.WithPools(s.pool),
	}
}

// Decompress implements kgo.Decompressor.
func (s *fetchSizer) Decompress(compressed []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if codec == kgo.CodecNone {
		return compressed, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.decompressedBytes >= s.budgetBytes {
		return nil, errDecompressBudgetExceeded
	}
	batch, err := s.decompressor.Decompress(compressed, codec)
	s.decompressedBytes += int64(len(batch))
	return shrinkToFit(batch), err
}

// OnFetchBatchRead implements kgo.HookFetchBatchRead.
func (s *fetchSizer) OnFetchBatchRead(_ kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	const batchHeaderBytes = 61
	memoryBytes := batch.UncompressedBytes + batch.NumRecords*fetchedRecordOverhead
	s.mu.Lock()
	defer s.mu.Unlock()
	s.maxExpansion = max(s.maxExpansion, float64(memoryBytes)/float64(batch.CompressedBytes+batchHeaderBytes), 1)
}

// updateFetchSize resets the budget, and returns a new limit for the bytes of a fetch if a
// batch has been read since. Call it after each poll.
func (s *fetchSizer) updateFetchSize() (size int32, isChanged bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.decompressedBytes = 0
	if s.maxExpansion == 0 {
		return 0, false
	}
	s.expansion, s.maxExpansion = max(s.maxExpansion, s.expansion*0.9), 0
	return int32(min(max(float64(s.targetBytes)/s.expansion, 1), maxFetchBytes)), true
}
