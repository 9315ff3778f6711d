package kafka

import (
	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	batchHeaderBytes = 61 // batchHeaderBytes is the header size of a record batch with magic 2.
	batchPrefixBytes = 4  // batchPrefixBytes is the batch's length in a request, which only franz-go counts.
)

// ComputeBatchBytes returns the size of an uncompressed batch that contains only r. If it is at
// most a topic's max.message.bytes, and ProducerBatchMaxBytes equals that limit, neither
// franz-go nor the broker rejects r as too large. It is four bytes more than the broker's
// count.
func ComputeBatchBytes(r *kgo.Record) int {
	// Attributes, timestamp delta and offset delta take a byte each in a batch's first record.
	bodyBytes := 3 + computePrefixedBytes(len(r.Key)) + computePrefixedBytes(len(r.Value)) + kbin.VarlongLen(int64(len(r.Headers)))
	for _, header := range r.Headers {
		bodyBytes += computePrefixedBytes(len(header.Key)) + computePrefixedBytes(len(header.Value))
	}
	return batchPrefixBytes + batchHeaderBytes + computePrefixedBytes(bodyBytes)
}

// computePrefixedBytes returns n plus the size of its varint length prefix. The null
// length, -1, has the same size as 0.
func computePrefixedBytes(n int) int { return kbin.VarlongLen(int64(n)) + n }
