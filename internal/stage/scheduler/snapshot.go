package scheduler

import "time"

// A Snapshot is a copy of the scheduler's aggregate state at one instant.
type Snapshot struct {
	// Throttle is the flag, such as ThrottleRate, that limited dispatch
	// in the last second, or is empty.
	Throttle    string
	Rate        float64
	MaxInFlight int

	InFlight      int // InFlight counts the records sent to workers and not settled.
	Credit        int // Credit counts the deliveries that workers have requested and not been sent.
	Buffered      int // Buffered counts the unfinished records in memory.
	BufferedBytes int64
	BufferLimit   int64
	// ReadyKeys can be dispatched now, BusyKeys have a record in flight, and
	// BlockedKeys are being retried or dead-lettered. Each unordered record counts
	// as one key.
	ReadyKeys, BusyKeys, BlockedKeys int
	// Longest is the head of the longest key queue.
	Longest *PendingRecord
	// Retrying holds the heads of up to maxRetryingRecords blocked keys, ordered
	// by Since, which is the time of the first failure.
	Retrying []PendingRecord
	Failures FailureSummary
	Held     HoldSummary

	Totals Totals
}

// Totals count records since the stage started.
type Totals struct {
	Fetched  int64
	Sent     int64
	Finished int64 // Finished counts the records that are done, dropped or dead-lettered, and acknowledged by Kafka.
	// Filtered and Superseded count the records of Finished that needed no call.
	Filtered, Superseded int64

	Done, Rejected, Unavailable, Failed, Returned int64 // These fields count the reported outcomes of each Kind.
	FirstErrors                                   int64 // FirstErrors counts the records that have had a Failed or Unavailable outcome.
	RetriesDone                                   int64 // RetriesDone counts the records of FirstErrors that were then done.

	// The stage sets the remaining fields.
	Arrived      int64 // Arrived is the growth of the end offsets of the assigned partitions.
	DeadLettered int64
	Missed       int64 // Missed counts the records that retention deleted before they were fetched.
	CommitErrors int64
}

// A WorkerSnapshot describes one worker connection. The stage sets Address, Since, KeepaliveAge
// and Writes, and overrides Limit and Running if the worker sends vitals.
type WorkerSnapshot struct {
	Name, Address string
	Since         time.Time
	KeepaliveAge  time.Duration // KeepaliveAge is the time since the worker last sent or echoed a keepalive.
	Slots         int
	Limit         int // Limit is the concurrency limit: 0 while the circuit breaker is open.
	Running       int
	Batch         int
	Credit        int
	InFlight      int
	// Failing counts Failed and Unavailable outcomes since the last Done.
	Failing int
	// Error is the handler's latest error, while Failing > 0 or Limit < Slots.
	Error  string
	Done   int64
	Writes PendingWrites
	// Oldest is the worker's oldest unsettled record.
	Oldest *PendingRecord
}

// PendingWrites describe records that Kafka has not acknowledged yet.
type PendingWrites struct {
	Unwritten int
	Wait      time.Duration // Wait is the age of the oldest write.
	Error     string
	Full      bool // Full is true if the write buffer is full.
}

// A PartitionSnapshot describes one assigned partition. The stage sets Committed.
type PartitionSnapshot struct {
	Topic         string
	Partition     int32
	Committed     int64
	End           int64
	Lag           int64
	Buffered      int
	BufferedBytes int64
	// Full means that the partition has exhausted its buffer share or its offset
	// map, so no new record is admitted until an older one finishes.
	Full    bool
	Oldest  *PendingRecord
	Cursors CursorSnapshot
}

// A PendingRecord describes an unfinished record.
type PendingRecord struct {
	Topic     string
	Partition int32
	Offset    int64
	Key       []byte // Key is the result of Inspector.KeyOf, and is nil for a null key.
	// State is "waiting", "running", "retrying", "held" or "writing".
	State string
	// Cause is the DeadLetter.Cause of a record that waits for an operator, or is empty.
	Cause string
	// Since is the time of the fetch, the delivery, the first failure or the
	// queuing of the write, according to State.
	Since    time.Time
	Queue    int // Queue counts the unfinished records of this record's key, buffered or deferred, including this record.
	Tries    int
	Attempts int // Attempts is the number of tries that count towards --attempts.
	RetryAt  time.Time
	Error    string
	Worker   string
}
