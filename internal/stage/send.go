package stage

import (
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/transport"
	"github.com/weirbridge/weir/internal/warm"
	"github.com/weirbridge/weir/internal/wire"
)

// sendLocked starts a delivery without blocking.
func (c *workerConn) sendLocked(items []scheduler.Item, isolated bool) {
	if entry := c.log.Check(zap.DebugLevel, "sent"); entry != nil {
		first := record.Position{Topic: items[0].Source.Topic, Partition: items[0].Source.Index, Offset: wire.ParseBody(items[0].Body).Offset}
		entry.Write(c.newNameField(), zap.Int("records", len(items)), zap.Stringer("first", first))
	}
	if c.server.step == nil {
		c.queueDeliveryLocked(items, isolated)
		return
	}
	// The step may modify its copy. If the connection ends first, the scheduler may
	// also finish the record elsewhere and reuse the original's memory.
	for i := range items {
		items[i].Body = slices.Clone(items[i].Body)
	}
	stream, timeout := c.stream, c.callTimeout
	c.stepGoroutines.Go(func() { c.sendThroughStep(stream, items, isolated, timeout) })
}

// queueDeliveryLocked defers the encoding to the transport's writing goroutine, so
// that it runs without the dispatcher's lock.
func (c *workerConn) queueDeliveryLocked(items []scheduler.Item, isolated bool) {
	stream, hasRateLimit := c.stream, c.dispatcher.scheduler.HasRateLimit()
	stream.Send(func(buffer []byte) []byte {
		defer c.lastEncoded.Store(wire.DeliveryNumber(items[0].ID))
		if len(items[0].Body) > wire.MaxRecordBytes { // An oversized record is the only item of its delivery.
			outcome := newOversizedOutcome(items[0].Body)
			outcome.ID = items[0].ID
			c.dispatcher.Update(func() { c.settleUnsentLocked(stream, []scheduler.Outcome{outcome}, true) })
			return buffer
		}
		if isolated {
			buffer = wire.AppendAlone(buffer)
		}
		if hasRateLimit {
			buffer = wire.AppendReportStarts(buffer)
		}
		if items[0].Overtaken {
			buffer = wire.AppendOvertaken(buffer)
		}
		return c.appendDelivery(buffer, items)
	})
}

func newOversizedOutcome(body []byte) scheduler.Outcome {
	return scheduler.Outcome{
		Kind: scheduler.Rejected, Cause: scheduler.CauseTooLarge,
		Error: fmt.Sprintf("the record has %d bytes, and a worker connection carries at most %d", len(body), wire.MaxRecordBytes),
	}
}

// settleUnsentLocked settles records of a delivery on stream that the worker will not
// receive. If no record is left, the delivery's credit is restored.
func (c *workerConn) settleUnsentLocked(stream *transport.Stream, outcomes []scheduler.Outcome, isDeliveryEmpty bool) {
	for _, outcome := range outcomes {
		c.dispatcher.scheduler.Settle(c.worker, outcome)
	}
	if isDeliveryEmpty && c.stream == stream {
		c.dispatcher.scheduler.Grant(c.worker, 1)
	}
}

func (c *workerConn) appendDelivery(buffer []byte, items []scheduler.Item) []byte {
	for i := range items {
		warm.Bytes(items[i].Body)
	}
	sources, index := c.sourceBuffer[:0], -1
	for i := range items {
		item := &items[i]
		if index < 0 || sources[index] != item.Source {
			if index = slices.Index(sources, item.Source); index < 0 {
				index, sources = len(sources), append(sources, item.Source)
				buffer = wire.AppendSource(buffer, toWireSource(item.Source))
			}
		}
		envelope := wire.Envelope{ID: item.ID, After: item.After, Source: uint32(index), Retries: uint32(item.Retries)}
		buffer = wire.AppendRecord(buffer, envelope, item.Body)
	}
	clear(sources)
	c.sourceBuffer = sources
	return buffer
}

func toWireSource(source *scheduler.Source) wire.Source {
	return wire.Source{Topic: source.Topic, Partition: source.Index, IdempotencyPrefix: source.IdempotencyPrefix}
}
