package status

import (
	"time"

	"github.com/weirbridge/weir/internal/stage/scheduler"
)

// A Snapshot is a stage's raw state at one instant. Keys and errors are user-supplied text,
// and are not sanitized.
type Snapshot struct {
	scheduler.Snapshot

	At     time.Time
	Group  string
	Topics []string
	// Sink is the topic that results go to; empty if discarded or not yet known.
	Sink        string
	StageWrites bool // StageWrites is true if the stage writes to the sink topic, rather than its workers.
	ExactlyOnce bool
	OnFailure   string   // OnFailure is the value of --on-failure.
	DeadLetter  []string // DeadLetter lists the dead-letter topics.

	// Paused is true if any of Controls pauses this stage.
	Paused   bool
	Controls Controls
	Stopping bool
	// Rebalancing is true until the stage has joined its group, and while it drains revoked
	// partitions.
	Rebalancing bool
	// KafkaError describes why Kafka is unusable, such as unreachable brokers, a missing
	// topic or a refused fetch. It is empty if there is no error.
	KafkaError string
	// RegistryError says why a partition waits for the schema registry.
	RegistryError string
	// GroupError says why the stage cannot start the partitions assigned to it.
	GroupError string
	// KafkaRemedy says what to do about KafkaError or else GroupError, if that is known.
	KafkaRemedy string
	// LatencyAllowance is how much longer a fetch or write takes because the brokers are slow.
	LatencyAllowance time.Duration
	// Warnings describe conditions that need attention but do not stop records.
	Warnings []string

	// Lag counts this stage's unfinished records, fetched or not.
	Lag int64
	// GroupLag is the whole group's lag, over GroupPartitions partitions.
	GroupLag        int64
	GroupPartitions int
	// Stages starts with this stage.
	Stages []StageReport

	// Writes are the stage's pending dead letters, and its pending results if StageWrites
	// is set.
	Writes Writes

	Calls   Histogram // Calls holds the durations of handler calls since the start, as workers sampled them.
	Workers []Worker
	// WorkerCalls holds the part of Calls of each of Workers.
	WorkerCalls []Histogram
	Partitions  []Partition
	// DeadLetters holds the last 20, newest first.
	DeadLetters []DeadLetter
}

// These types are the parts of a Snapshot that the scheduler defines.
type (
	Totals        = scheduler.Totals
	Writes        = scheduler.PendingWrites
	Worker        = scheduler.WorkerSnapshot
	Partition     = scheduler.PartitionSnapshot
	PendingRecord = scheduler.PendingRecord
)

// A DeadLetter describes a dead-lettered record.
type DeadLetter struct {
	At        time.Time
	Topic     string
	Partition int32
	Offset    int64
	Key       []byte
	Cause     string // Cause is "rejected", "failed", "stuck", "crashed", "skipped" or "too-large".
	Error     string
}
