package stage

import (
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/weirbridge/weir/internal/status"
)

func TestDeadLetterHistoryCountsAllLettersAndCopiesTheNewest(t *testing.T) {
	core, logs := observer.New(zap.InfoLevel)
	history, key, now := deadLetterHistory{log: zap.New(core)}, []byte("key"), time.Now()
	letters := make([]status.DeadLetter, 50)
	for i := range letters {
		letters[i] = status.DeadLetter{Offset: int64(i), Key: key}
	}
	history.addAll(letters[:3], now)
	history.addAll(letters[3:], now)
	clear(key)

	newest, oldest := history.recent[0], history.recent[len(history.recent)-1]
	if history.totalCount != 50 || newest.Offset != 49 || oldest.Offset != 30 || string(newest.Key) != "key" {
		t.Errorf("the history has %d letters, from %+v to %+v; expected 50, from offset 30 to 49 with their keys", history.totalCount, oldest, newest)
	}
	history.flushLog()
	if entries := logs.All(); len(entries) != 6 || entries[4].ContextMap()["total"] != int64(5) || entries[5].ContextMap()["count"] != int64(45) {
		t.Errorf("the log is %v; expected 5 letters, and a count of 45", entries)
	}
}
