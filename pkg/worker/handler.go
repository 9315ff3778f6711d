package worker

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/wire"
)

// A Handler processes the records of a stage. Up to Config.Concurrency calls run
// at once, but never two for the same key. If it is an io.Closer, Run closes it
// before returning.
type Handler interface {
	// Handle returns the record's results: zero, one or many. An error made by
	// Reject, Unavailable or RetryAfter has the effect documented there. Any other
	// error, or a panic, is a failure, and the record is retried.
	//
	// ctx ends at Config.Timeout, or when the record has been given to another
	// worker. A call that ignores ctx keeps its slot until it returns, and its
	// record may meanwhile be retried in another slot.
	//
	// Results belong to Weir once returned: do not reuse their bytes.
	Handle(ctx context.Context, record Record) ([]Result, error)
}

// HandlerFunc makes a Handler of a function that needs the whole Record.
type HandlerFunc func(ctx context.Context, record Record) ([]Result, error)

// Handle calls f.
func (f HandlerFunc) Handle(ctx context.Context, record Record) ([]Result, error) {
	return f(ctx, record)
}

// A BatchHandler takes up to Config.Batch records in one call, in order. Run
// calls HandleBatch in place of Handle, even for a single record.
type BatchHandler interface {
	Handler
	// HandleBatch returns one Reply for each record, or an error for the whole
	// call. A batch that fails or is rejected as a whole is retried one
	// record at a time.
	HandleBatch(ctx context.Context, records []Record) ([]Reply, error)
}

// A Reply is a BatchHandler's results or error for one record, as Handle would return.
type Reply struct {
	Results []Result
	Err     error
}

// A Header is a Kafka header: Key string and Value []byte. Names may repeat.
type Header = kgo.RecordHeader

// A Record is one record of the source topic. A nil Key, Value or header value
// is Kafka's null; an empty one is not nil. Do not change its bytes.
type Record struct {
	Key, Value []byte
	Headers    []Header
	Timestamp  time.Time

	Topic     string
	Partition int32
	Offset    int64

	// Attempt is 1 on the first attempt. It is reset when the partition moves to
	// another stage, so 1 does not prove that the record is new.
	Attempt int

	idempotencyPrefix string
	replayedKey       string // The idempotency key that a replayed dead letter kept, if any.
}

// IdempotencyKey is the same each time this group handles this record, and
// differs for any other, except that a replayed dead letter has its original's key
// if an earlier call may have taken effect. It is printable ASCII.
func (r Record) IdempotencyKey() string {
	content := wire.Content{Offset: r.Offset, IdempotencyKey: r.replayedKey}
	return content.ResolveIdempotencyKey(r.idempotencyPrefix)
}

// A Result is a record for the sink topic. It also gains a weir-source header.
type Result struct {
	// Value is the result. Nil writes a tombstone.
	Value []byte
	// Key replaces the record's key, unless it is nil.
	Key []byte
	// NullKey writes the result with no key at all.
	NullKey bool
	// Headers replace the record's headers, unless the slice is nil.
	Headers []Header
}
