package consumer

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/offsetmap"
	"github.com/weirbridge/weir/internal/stage/scheduler"
)

// defaultBrokerLimit is Kafka's default offset.metadata.max.bytes.
const defaultBrokerLimit = 4096

// A metadataLimit adapts commit metadata to the broker's offset.metadata.max.bytes.
// Reading that setting needs a cluster ACL, so the limit is inferred from refused commits. It is
// safe for concurrent use.
type metadataLimit struct {
	dispatcher Dispatcher
	scheduler  *scheduler.Scheduler
	sampledLog *zap.Logger
	// isExactlyOnce makes encode omit the group state rather than finished offsets.
	isExactlyOnce bool

	sentLength      atomic.Int64 // sentLength is the length of the longest metadata in the latest commit request.
	refusedLength   atomic.Int64 // refusedLength is the length of the shortest metadata that the broker has refused, or 0.
	omitsGroupState atomic.Bool  // omitsGroupState is true if the latest metadata had no space for the claim and controls.
}

// getMaxLength returns the length that metadata should stay within.
func (l *metadataLimit) getMaxLength() (length int, lowered bool) {
	if refused := int(l.refusedLength.Load()); refused > 0 {
		return refused * 3 / 4, true
	}
	return defaultBrokerLimit, false
}

// getMapLength returns the length that leaves space for the group state. A lowered limit leaves
// none for the summary, and the rest may use the margin up to refusedLength.
func (l *metadataLimit) getMapLength() int {
	length, lowered := l.getMaxLength()
	if lowered {
		return min(length, int(l.refusedLength.Load())-1-groupstate.RequiredLength)
	}
	return length - groupstate.MaxLength
}

func (l *metadataLimit) getMapCapacity() offsetmap.Capacity {
	return offsetmap.CapacityOf(l.getMapLength())
}

// encode returns the metadata for offsets and entry. If the broker would refuse that, it omits
// the summary, and then the highest finished offsets, which the partition's next owner repeats.
func (l *metadataLimit) encode(offsets offsetmap.Map, topicID [16]byte, entry groupstate.Entry) string {
	required, all := entry.Encode()
	length, lowered := l.getMaxLength()
	isAccepted := func(metadata string) bool { return !lowered || len(metadata) < int(l.refusedLength.Load()) }
	metadata := offsets.Encode(topicID, all...)
	if len(metadata) > length {
		metadata = offsets.Encode(topicID, required...)
	}
	if isAccepted(metadata) {
		l.omitsGroupState.Store(false)
		return metadata
	}

	metadata = offsets.Encode(topicID)
	hasSpace := l.getMapLength() >= offsetmap.MinLength && (!l.isExactlyOnce || !isAccepted(metadata))
	switch l.omitsGroupState.Store(!hasSpace); {
	case hasSpace:
		return offsets.Shrink(l.getMapCapacity()).Encode(topicID, required...)
	case isAccepted(metadata):
		return metadata
	case length < offsetmap.MinLength:
		return ""
	}
	return offsets.Shrink(offsetmap.CapacityOf(length)).Encode(topicID)
}

// lowerMaxLength reduces the limit after the broker has refused the size of the latest
// commit's metadata.
func (l *metadataLimit) lowerMaxLength() {
	refused := l.sentLength.Load()
	if refused == 0 {
		return
	}
	l.refusedLength.Store(refused)
	length, _ := l.getMaxLength()
	l.dispatcher.Update(func() { l.scheduler.SetMapCapacity(l.getMapCapacity()) })
	l.sampledLog.Warn("the broker refused the size of the commit metadata; lowering the limit", zap.Int64("refused_bytes", refused), zap.Int("limit_bytes", length))
}

func isMetadataSizeError(err error) bool {
	return errors.Is(err, kerr.OffsetMetadataTooLarge) || errors.Is(err, kerr.InvalidCommitOffsetSize)
}
