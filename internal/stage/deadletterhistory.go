package stage

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/status"
)

const (
	maxRecentDeadLetters  = 20
	deadLetterLogInterval = 10 * time.Second
	deadLetterLogBurst    = 5
)

// A deadLetterHistory keeps the latest dead letters for the status report. It logs the
// first deadLetterLogBurst of each interval by position, and the number of the others
// when the interval ends. It is guarded by the dispatcher's lock.
type deadLetterHistory struct {
	log           *zap.Logger
	recent        []status.DeadLetter // recent is ordered newest first.
	totalCount    int64
	intervalStart time.Time
	intervalCount int
}

// addAll adds letters, which are ordered oldest first. It copies the keys that it retains.
func (h *deadLetterHistory) addAll(letters []status.DeadLetter, now time.Time) {
	for _, letter := range letters[max(len(letters)-maxRecentDeadLetters, 0):] {
		letter.At, letter.Key = now, copyKeyPrefix(letter.Key)
		h.recent = slices.Insert(h.recent[:min(len(h.recent), maxRecentDeadLetters-1)], 0, letter)
	}

	h.flushLogIfDue(now)
	if h.intervalCount == 0 {
		h.intervalStart = now
	}
	for i, letter := range letters[:min(len(letters), max(deadLetterLogBurst-h.intervalCount, 0))] {
		// The error is omitted, because a handler's error often quotes the record.
		h.log.Warn("wrote a dead letter; `processor1 dlt list` shows its error",
			zap.Stringer("record", getDeadLetterPosition(letter)), zap.String("cause", letter.Cause), zap.Int64("total", h.totalCount+int64(i+1)))
	}
	h.totalCount += int64(len(letters))
	h.intervalCount += len(letters)
}

func (h *deadLetterHistory) flushLogIfDue(now time.Time) {
	if now.Sub(h.intervalStart) >= deadLetterLogInterval {
		h.flushLog()
	}
}

func (h *deadLetterHistory) flushLog() {
	if omittedCount := h.intervalCount - deadLetterLogBurst; omittedCount > 0 {
		h.log.Warn("wrote more dead letters; `processor1 dlt list` lists them", zap.Int("count", omittedCount), zap.Int64("total", h.totalCount))
	}
	h.intervalCount = 0
}

func getDeadLetterPosition(letter status.DeadLetter) record.Position {
	return record.Position{Topic: letter.Topic, Partition: letter.Partition, Offset: letter.Offset}
}
