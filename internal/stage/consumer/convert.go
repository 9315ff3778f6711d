package consumer

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/wire"
)

// maxChunkBytes bounds the record bodies that the scheduler gets in one call, and therefore
// how long that call holds the scheduler lock.
const maxChunkBytes = 128 << 10

// A recordConverter converts Kafka records to the scheduler's, in reused buffers.
type recordConverter struct {
	config *Config
	topics *sourceTopics

	records []scheduler.Record
	bodies  []byte
}

// convertChunk converts and recycles a prefix of fetched, all of one leader epoch.
// nextOffset is one past that prefix. records is valid until the next call, and the caller
// must clear it after use. With a registryError, the prefix ends before the record at
// nextOffset, and remainder is nil.
func (c *recordConverter) convertChunk(a *Assignment, fetched []*kgo.Record) (records []scheduler.Record, nextOffset int64, remainder []*kgo.Record, err error) {
	evaluator, ctx := c.config.Evaluator, context.Background()
	if evaluator != nil {
		var cancel context.CancelFunc
		ctx, cancel = evaluator.newLookupContext()
		defer cancel()
	}
	records, bodies, epoch := c.records[:0], c.bodies[:0], fetched[0].LeaderEpoch
	for ; len(fetched) > 0 && len(bodies) < maxChunkBytes && fetched[0].LeaderEpoch == epoch; fetched = fetched[1:] {
		r := fetched[0]
		if nextOffset = r.Offset + 1; !r.Attrs.IsControl() {
			content := wire.Content{
				Offset: r.Offset, TimestampMs: r.Timestamp.UnixMilli(), LogAppendTime: r.Attrs.TimestampType() == 1,
				Key: r.Key, Value: r.Value, Headers: r.Headers,
				IdempotencyKey: wire.FindIdempotencyKey(r.Headers, c.config.Group),
			}
			if r.Offset < a.inheritedTruncation.Offset && content.IdempotencyKey == "" { // r predates the truncation.
				content.IdempotencyKey = content.ResolveIdempotencyKey(formatIdempotencyPrefix(c.config.Group, c.topics.byName[a.id.topic], a.id.index, a.inheritedTruncation.Count-1))
			}
			converted := scheduler.Record{Offset: r.Offset, Key: c.getOrderingKey(r.Key)}
			if evaluator != nil {
				converted.IsTombstone = r.Value == nil && evaluator.filter != nil
				if err = evaluator.evaluateRecord(ctx, &a.partition.Source, &content, &converted); err != nil {
					nextOffset, fetched = r.Offset, nil
					break
				}
			}
			bodyStart := len(bodies)
			bodies = content.AppendBody(bodies)
			converted.Body = bodies[bodyStart:]
			records = append(records, converted)
		}
		r.Recycle()
	}
	if c.records = records; cap(bodies) <= 16*maxChunkBytes {
		c.bodies = bodies
	}
	return records, nextOffset, fetched, err
}

func (c *recordConverter) getOrderingKey(key []byte) uint64 {
	switch {
	case c.config.OrderByPartition:
		return 1
	case !c.config.OrderByKey || key == nil:
		return scheduler.Unordered
	}
	return offsetmap.HashKey(key)
}
