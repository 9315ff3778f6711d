// Package status diagnoses a stage's state from its snapshots. It has no clock, goroutine
// or socket: the time comes from Snapshot.At.
package status

import "time"

// A State names what a stage is doing or waiting for.
type State string

// These constants are the values of State. docs/runbook.md has a section for each.
const (
	Flowing          State = "flowing"
	Idle             State = "idle"
	NoWorker         State = "no-worker"
	HandlerSlow      State = "handler-slow"
	HandlerDown      State = "handler-down"
	HandlerDegraded  State = "handler-degraded"
	HandlerRejecting State = "handler-rejecting"
	SinkSlow         State = "sink-slow"
	KeyBlocked       State = "key-blocked"
	KeyHeld          State = "key-held"
	Throttled        State = "throttled"
	Paused           State = "paused"
	Rebalancing      State = "rebalancing"
	KafkaDown        State = "kafka-down"
	RegistryDown     State = "registry-down"
)

// States lists every state.
var States = []State{
	Flowing, Idle, NoWorker, HandlerSlow, HandlerDown, HandlerDegraded, HandlerRejecting, SinkSlow,
	KeyBlocked, KeyHeld, Throttled, Paused, Rebalancing, KafkaDown, RegistryDown,
}

// Healthy reports whether s is a state in which records are not delayed.
func (s State) Healthy() bool { return s == Flowing || s == Idle }

// IsIntentional reports whether s delays records by design, rather than because of a fault.
func (s State) IsIntentional() bool { return s == Paused || s == Throttled || s == Rebalancing }

// getDebounceDelays returns how long s must be diagnosed before it is reported, and how
// long it must be absent before it is cleared. States read directly from a snapshot have no
// delay.
func (s State) getDebounceDelays() (enterDelay, exitDelay time.Duration) {
	switch s {
	case HandlerSlow, HandlerDown, HandlerDegraded, HandlerRejecting, SinkSlow, KeyBlocked:
		return 500 * time.Millisecond, 1250 * time.Millisecond
	case NoWorker, Throttled:
		return 500 * time.Millisecond, 0
	default:
		return 0, 0
	}
}

// A Bottleneck says what limits the rate, and so whether more workers would help.
type Bottleneck string

// These constants are the values of Bottleneck. The zero value means that there is spare
// capacity.
const (
	AtSource  Bottleneck = "source"  // AtSource means that Kafka limits the rate.
	AtStage   Bottleneck = "stage"   // AtStage means a pause, a throttle or a rebalance.
	AtKey     Bottleneck = "key"     // AtKey means that records wait for earlier records of their key.
	AtLink    Bottleneck = "link"    // AtLink means that there is no worker or no credit.
	AtSlots   Bottleneck = "slots"   // AtSlots is the only bottleneck that more workers remove.
	AtHandler Bottleneck = "handler" // AtHandler means that handler calls fail, hang or have slowed.
	AtSink    Bottleneck = "sink"
)
