package kafka

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
)

// A GroupError is a broker error for a consumer that persists until an operator changes
// the configuration or the group.
type GroupError struct {
	Code *kerr.Error
	// Cause says what the code means for a stage, and Remedy what to change.
	Cause, Remedy string
}

// Summary returns the cause with the error code, and without the remedy.
func (e *GroupError) Summary() string { return e.Cause + " (" + e.Code.Message + ")" }

func (e *GroupError) Error() string { return e.Summary() + "; " + e.Remedy }
func (e *GroupError) Unwrap() error { return e.Code }

const (
	remedyBrokerLog = "look for the cause in the broker's log"
)

var groupErrors = []GroupError{
	{
		kerr.InconsistentGroupProtocol, "the group has members that do not support the cooperative-sticky assignor",
		"stop the group's other consumers, and the stage continues from their commits; or use another --group",
	},
	{
		kerr.InvalidSessionTimeout, "the broker refuses the stage's session timeout",
		"set session.timeout.ms in --kafka-config to a value between the broker's group.min.session.timeout.ms and group.max.session.timeout.ms",
	},
	{
		kerr.UnstableOffsetCommit, "an open transaction has pending offset commits for the group",
		"wait for its transaction timeout, or find it with `kafka-transactions.sh list` and stop its producer; if it has outlived the timeout, use `find-hanging` on __consumer_offsets, and `abort`",
	},
	{kerr.GroupMaxSizeReached, "the group has the maximum number of members", "run fewer stages, or raise the broker's group.max.size"},
	{kerr.InvalidGroupID, "the broker refuses the group id", "use another --group"},
	{kerr.GroupIDNotFound, "the group was deleted, or its id belongs to a share or streams group", "if this persists, use another --group"},
	{kerr.FencedInstanceID, "another member has joined with the same instance id", "give each stage its own --instance-id"},
	{kerr.UnreleasedInstanceID, "another member still has the same instance id", "stop that member, or give each stage its own --instance-id"},
	{kerr.OffsetMetadataTooLarge, "the broker refuses the size of the commit metadata", "raise the broker's offset.metadata.max.bytes"},
	{kerr.InvalidCommitOffsetSize, "the commit exceeds the record size limit of __consumer_offsets", "raise that topic's max.message.bytes, or run more stages"},
	{kerr.GroupAuthorizationFailed, "the user is not authorised for the group", "grant it Read on the group"},
	{kerr.TopicAuthorizationFailed, "the user is not authorised for the topic", "grant it Read and Describe on the topic"},
	{kerr.PolicyViolation, "a broker policy refuses the request", "check the quotas and limits of the Kafka service"},
	{kerr.UnsupportedVersion, "the broker does not support the request", "upgrade the broker; --instance-id requires Kafka 2.3 or later"},
	{kerr.UnsupportedCompressionType, "the broker cannot serve the topic's compression type", "change the topic's compression.type, or upgrade the broker"},
	{kerr.CorruptMessage, "the broker cannot read a record batch", "check the log segments with kafka-dump-log.sh, and make an intact replica the leader"},
	{kerr.InvalidRequest, "the broker considers the request malformed", remedyBrokerLog},
	{kerr.UnknownServerError, "the broker failed to handle the request", remedyBrokerLog},
}

// ExplainGroupError is ExplainError for the errors of fetch, offset commit, offset fetch,
// heartbeat, join and sync requests. It returns a *GroupError for an error code that
// has a remedy. Other codes are transient.
func (c *Cluster) ExplainGroupError(err error) error {
	for _, groupError := range groupErrors {
		if errors.Is(err, groupError.Code) {
			return &groupError
		}
	}
	return c.ExplainError(err)
}
