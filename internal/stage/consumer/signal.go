package consumer

// A Signal wakes the one goroutine that receives from it. Pending notifications coalesce.
type Signal chan struct{}

// NewSignal returns a Signal with no pending notification.
func NewSignal() Signal { return make(Signal, 1) }

// Notify wakes the receiver of the Signal without blocking.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
