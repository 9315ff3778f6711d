package testkafka

import "testing"

// ForSubtest returns a Broker for the same cluster whose helpers fail t.
func (b *Broker) ForSubtest(t testing.TB) *Broker {
	t.Helper()
	broker := connect(t, b.Addresses)
	broker.Fake = b.Fake
	return broker
}
