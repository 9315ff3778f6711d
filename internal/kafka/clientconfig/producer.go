package clientconfig

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// readCompression returns the codec that the file selects, or none for the client's default.
func readCompression(p properties) ([]kgo.CompressionCodec, error) {
	var codec kgo.CompressionCodec
	switch value := p.getValue("compression.type", "compression.codec"); strings.ToLower(value) {
	case "", "producer", "inherit": // These values of the broker and of librdkafka mean that no codec is selected.
		return nil, nil
	case "none", "uncompressed":
		codec = kgo.NoCompression()
	case "gzip":
		codec = kgo.GzipCompression()
	case "snappy":
		codec = kgo.SnappyCompression()
	case "lz4":
		codec = kgo.Lz4Compression()
	case "zstd":
		codec = kgo.ZstdCompression()
	default:
		return nil, fmt.Errorf("compression.type is %s; use none, gzip, snappy, lz4 or zstd", quoteToken(value))
	}
	return []kgo.CompressionCodec{codec}, nil
}

// checkPartitioner rejects a partitioner that maps keys to partitions differently
// from murmur2. If it were ignored, Weir and the file's other users would write one
// key to two partitions. Kafka's built-in classes use murmur2, or ignore the key.
func checkPartitioner(p properties) error {
	for _, key := range []string{"partitioner", "partitioner.class"} {
		if value := p.values[key]; value != "" && !hasPrefix(value, "murmur2", "random", "org.apache.kafka.") {
			return fmt.Errorf("%s is %s, but Weir partitions keys with murmur2, as the Java client does; "+
				"remove the setting if no other producer writes the same keys to the topics that Weir writes", key, quoteToken(value))
		}
	}
	return nil
}
