package testkafka

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// StartOutage makes a kfake close the connection of every request until endOutage is called.
func (b *Broker) StartOutage() (endOutage func()) {
	var hasEnded atomic.Bool
	b.Fake.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		if hasEnded.Load() {
			return nil, nil, false
		}
		b.Fake.KeepControl()
		return nil, errors.New("injected outage"), true
	})
	endOutage = func() { hasEnded.Store(true) }
	b.t.Cleanup(endOutage)
	return endOutage
}
