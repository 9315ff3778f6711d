// Package legacy adapts an HTTP service or a program to worker.Handler. Neither needs a
// Kafka client.
package legacy

import (
	"fmt"
	"io"
	"strings"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/pkg/worker"
)

// DefaultMaxReply is the default bound, in bytes, on the reply to one call.
const DefaultMaxReply = 16 << 20

// A Handler is a worker.Handler that holds connections or processes until it is
// closed. worker.Run closes it. It is safe for concurrent use.
type Handler interface {
	worker.Handler
	io.Closer
}

// newResults converts reply to results. A byte stream has no null, so an empty reply is
// a tombstone if source is a tombstone, and otherwise an empty value.
func newResults(source worker.Record, reply []byte) []worker.Result {
	if len(reply) == 0 {
		if source.Value == nil {
			return []worker.Result{{}}
		}
		reply = []byte{}
	}
	return []worker.Result{{Value: reply}}
}

// unwrapSingleReply converts HandleBatch's return values for one record to Handle's.
func unwrapSingleReply(replies []worker.Reply, err error) ([]worker.Result, error) {
	if err != nil {
		return nil, err
	}
	return replies[0].Results, replies[0].Err
}

func readAtMost(r io.Reader, maxBytes int) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, int64(maxBytes)+1))
	if len(data) > maxBytes {
		return nil, replyTooLongError(maxBytes)
	}
	return data, err
}

type replyTooLongError int

func (maxBytes replyTooLongError) Error() string {
	return fmt.Sprintf("the reply is longer than %d bytes; raise --max-reply if that is expected", int(maxBytes))
}

func formatPosition(r worker.Record) string {
	var buffer [96]byte
	return string(record.Position{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset}.AppendTo(buffer[:0]))
}

// encodeHeaders writes "name=value,name=value" in order. A null value has no "=".
func encodeHeaders(headers []worker.Header) string {
	parts := make([]string, len(headers))
	for i, header := range headers {
		parts[i] = text.PercentEncode(header.Key)
		if header.Value != nil {
			parts[i] += "=" + text.PercentEncode(header.Value)
		}
	}
	return strings.Join(parts, ",")
}
