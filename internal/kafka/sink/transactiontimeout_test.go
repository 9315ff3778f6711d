package sink

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"go.uber.org/zap"
)

func TestTransactionTimeoutRisesToAMinimumUnlessRefused(t *testing.T) {
	w := NewWriter(nil, nil, "id", "group", zap.NewNop())
	assertTimeout := func(minimum, expected time.Duration) {
		t.Helper()
		if w.RaiseTransactionTimeout(minimum); w.GetTransactionTimeout() != expected {
			t.Errorf("with a minimum of %v, the timeout is %v; expected %v", minimum, w.GetTransactionTimeout(), expected)
		}
	}
	assertTimeout(6*time.Second, TransactionTimeout)
	assertTimeout(21*time.Second, 40*time.Second)
	assertTimeout(time.Hour, maxTransactionTimeout)
	w.resetRefusedTimeout(kerr.InvalidTransactionTimeout)
	assertTimeout(time.Hour, TransactionTimeout)
}
