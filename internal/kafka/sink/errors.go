package sink

import (
	"errors"
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// A write that ends with one of these errors may be partly complete, so the caller must
// build its records again.
var (
	// ErrFenced means that the lease on some of the records has expired.
	ErrFenced = errors.New("the lease on the records has expired")
	// ErrLimitLowered means that some of the records no longer pass Check.
	ErrLimitLowered = errors.New("a topic's size limit was lowered")
	// ErrAborted means that a transaction must be aborted because it has Refusals.
	ErrAborted = errors.New("the transaction contains a record that Kafka refuses")
)

// ErrPreviousRefused is the Refusal of a record that was omitted. See Attempt.ChainLastRecord.
var ErrPreviousRefused = errors.New("an earlier record that must precede it was refused")

// ErrTooLarge is wrapped by the error for a record that exceeds max.message.bytes.
var ErrTooLarge = errors.New("too large")

// Refusals maps each record that Kafka refuses permanently to the reason.
type Refusals map[*kgo.Record]error

// isRecordError reports whether err, from producing records, is caused by the
// content of one of them. Every other error concerns the topic, the producer or
// the cluster, so the records are held and written again.
func isRecordError(err error, records []*kgo.Record) bool {
	// Brokers before 2.4 report a null key in a compacted topic as CORRUPT_MESSAGE.
	return errors.Is(err, kerr.InvalidRecord) ||
		errors.Is(err, kerr.CorruptMessage) && slices.ContainsFunc(records, func(r *kgo.Record) bool { return r.Key == nil })
}

func newRefusalError(record *kgo.Record, err error) error {
	if record.Key == nil {
		return fmt.Errorf("a record with a null key was refused, as it is with cleanup.policy=compact: %w", err)
	}
	return fmt.Errorf("the broker's validation refused the record: %w", err)
}

// remedies are for the produce errors that last until a setting changes. The
// authorization errors are explained by kafka.Cluster.ExplainError.
var remedies = map[*kerr.Error]string{
	kerr.InvalidTimestamp:            "synchronize this host's clock with the brokers', or raise the topic's message.timestamp.before.max.ms and message.timestamp.after.max.ms",
	kerr.NotEnoughReplicas:           "restore the topic's replicas, or lower its min.insync.replicas",
	kerr.UnsupportedCompressionType:  "set compression.type in --kafka-config to a codec that the broker supports",
	kerr.UnsupportedForMessageFormat: "raise the topic's message.format.version to 0.11 or later, and check compression.type in --kafka-config",
	kerr.InvalidTopicException:       "choose a topic that is not internal to Kafka",
	kerr.UnknownTopicOrPartition:     "if the topic was deleted, create it again",
	kerr.UnknownTopicID:              "if the topic was deleted, create it again",
	kerr.InvalidRequiredAcks:         "use a broker that supports acks=all",
	kerr.PolicyViolation:             "ask the cluster's administrator which policy applies to the topic",
	kerr.KafkaStorageError:           "check the broker's log directories",
	kerr.InvalidTransactionTimeout:   "raise the brokers' transaction.max.timeout.ms",
}

func addRemedy(err error) error {
	if code, _ := errors.AsType[*kerr.Error](err); remedies[code] != "" {
		return fmt.Errorf("%w; %s", err, remedies[code])
	}
	return err
}
