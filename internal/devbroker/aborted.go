package devbroker

import (
	"math"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// FixAbortedTransactionFetch works around a kfake bug. When a fetch reaches its MaxBytes, kfake omits the
// list of aborted transactions, so the consumer treats their records as committed. After
// the first transactional producer initializes, this hook removes MaxBytes from
// read-committed fetches, and only the per-partition limits apply.
func FixAbortedTransactionFetch(cluster *kfake.Cluster) {
	var transactionsInUse atomic.Bool
	cluster.Control(func(request kmsg.Request) (kmsg.Response, error, bool) {
		switch r := request.(type) {
		case *kmsg.InitProducerIDRequest:
			transactionsInUse.CompareAndSwap(false, r.TransactionalID != nil)
		case *kmsg.FetchRequest:
			if r.IsolationLevel == 1 && transactionsInUse.Load() {
				r.MaxBytes = math.MaxInt32
			}
		}
		return nil, nil, false
	})
}
