package letterstore

import (
	"bytes"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter"
)

const (
	// MaxTransactionLetters is the most dead letters that one transaction replays or dismisses.
	MaxTransactionLetters = 5000
	maxTransactionBytes   = 4 << 20
)

// A replayBatch is the content of one transaction.
type replayBatch struct {
	entries   []replayEntry
	records   []*kgo.Record // records holds the entries' records that are not nil.
	byteCount int
}

// scanBatches sends the entries of scanEntries to batches.
func (r *replay) scanBatches(ctx context.Context, batches chan<- replayBatch) error {
	var batch replayBatch
	sendBatch := func() error {
		select {
		case batches <- batch:
			batch = replayBatch{entries: make([]replayEntry, 0, len(batch.entries))}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := r.scanEntries(ctx, func(_ deadletter.Letter, entry replayEntry) error {
		if batch.entries = append(batch.entries, entry); entry.record != nil {
			copyRecordData(entry.record)
			batch.records = append(batch.records, entry.record)
			batch.byteCount += kafka.ComputeBatchBytes(entry.record)
		}
		if len(batch.entries) < MaxTransactionLetters && batch.byteCount < maxTransactionBytes {
			return nil
		}
		return sendBatch()
	})
	if err != nil || len(batch.entries) == 0 {
		return err
	}
	return sendBatch()
}

// copyRecordData detaches record from its fetch response. With a selective filter, each record
// of a batch would otherwise retain a different response.
func copyRecordData(record *kgo.Record) {
	record.Key, record.Value = bytes.Clone(record.Key), bytes.Clone(record.Value)
	for i, header := range record.Headers {
		record.Headers[i].Value = bytes.Clone(header.Value)
	}
}

// writeBatch commits batch's records and their markers in one transaction.
func (r *replay) writeBatch(ctx context.Context, producer *replayProducer, batch replayBatch) error {
	return producer.writeTransaction(ctx, func(ctx context.Context) error {
		producer.produceRecords(batch.records)
		toSource := r.target.Name == r.Topic
		if toSource { // The check and the markers need the records' offsets.
			if err := producer.flushRecords(ctx); err != nil {
				return err
			}
			if err := r.requireNotSuperseded(ctx, batch); err != nil {
				return err
			}
		}
		markers, targetID := make([]*kgo.Record, len(batch.entries)), formatTopicID(r.target)
		for i, entry := range batch.entries {
			marker := replayMarker{To: r.target.Name, Origin: r.inventory.getOrigin(entry.state).FormatID()}
			if entry.record != nil && toSource {
				marker.Copy = &sourceCopy{targetID, entry.record.Partition, entry.record.Offset, entry.state.version}
			}
			markers[i] = r.buildMarkerRecord(entry.location, marker)
		}
		producer.produceRecords(markers)
		return nil
	})
}

// requireNotSuperseded runs inside the transaction that wrote batch's records to the source. It
// fails if a newer record of a key reached the source ahead of the replayed one.
func (r *replay) requireNotSuperseded(ctx context.Context, batch replayBatch) error {
	r.indexMu.Lock()
	defer r.indexMu.Unlock()
	if err := r.index.readUpTo(ctx, batch.records); err != nil {
		return err
	}
	for _, entry := range batch.entries {
		if entry.record != nil && r.index.isSuperseded(entry.state) {
			return fmt.Errorf("a record produced during the replay superseded %v", r.inventory.getOrigin(entry.state).Position)
		}
	}
	return nil
}

func (r *replay) isSuperseded(state *letterState) bool {
	r.indexMu.Lock()
	defer r.indexMu.Unlock()
	return r.index.isSuperseded(state)
}
