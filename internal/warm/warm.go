// Package warm prefetches records into the CPU cache just before they are used.
//
// Records are stored in offset order and read in key order, so each read is a cache miss.
// In a loop that only reads, those misses overlap; in the processing loop they would be
// sequential.
package warm

import "runtime"

// ChunkSize is how many records to warm at a time, so that all stay in the cache until used.
const ChunkSize = 256

const (
	cacheLineBytes = 64
	// Beyond maxPrefetchBytes, the hardware prefetcher detects the sequential access.
	maxPrefetchBytes = 6 * cacheLineBytes
)

// Bytes loads up to maxPrefetchBytes of b into the CPU cache.
func Bytes(b []byte) {
	if b = b[:min(len(b), maxPrefetchBytes)]; len(b) > 0 {
		sum := b[len(b)-1]
		for i := 0; i < len(b); i += cacheLineBytes {
			sum += b[i]
		}
		runtime.KeepAlive(sum)
	}
}
