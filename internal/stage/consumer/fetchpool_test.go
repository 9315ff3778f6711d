package consumer

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
)

// One poll may hold thousands of small batches, and only their lengths are counted.
func TestSmallBatchDoesNotRetainOversizedBuffer(t *testing.T) {
	sizer, err := newFetchSizer(64 << 20)
	if err != nil {
		t.Fatal(err)
	}
	compressor, err := kgo.DefaultCompressor(kgo.SnappyCompression())
	if err != nil {
		t.Fatal(err)
	}
	small := bytes.Repeat([]byte("ledger row"), 15)
	compressed, codec := compressor.Compress(new(bytes.Buffer), small)

	for range 20 { // A sync.Pool may discard any item.
		sizer.pool.PutRecords(make([]kgo.Record, 5000))
		if capacity := cap(sizer.pool.GetRecords(1)); capacity > 2 {
			t.Fatalf("GetRecords(1) has capacity %d; expected at most 2", capacity)
		}
		sizer.pool.PutDecompressBytes(make([]byte, 1<<20))
		batch, err := sizer.Decompress(compressed, codec)
		if err != nil || !bytes.Equal(batch, small) || cap(batch) > 2*len(small) {
			t.Fatalf("a batch of %d bytes decompressed to length %d and capacity %d, with error %v", len(small), len(batch), cap(batch), err)
		}
	}
}
