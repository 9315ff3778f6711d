package kafka

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
)

func TestEveryConsumerErrorCodeIsTransientOrHasARemedy(t *testing.T) {
	const transient = ""
	expectedRemedies := map[*kerr.Error]string{
		// Any request can return these errors.
		kerr.UnknownServerError: "broker's log", kerr.InvalidRequest: "broker's log", kerr.UnsupportedVersion: "upgrade",
		kerr.PolicyViolation: "quotas", kerr.ThrottlingQuotaExceeded: transient, kerr.RequestTimedOut: transient, kerr.NetworkException: transient,
		// Any request to the group coordinator can return these errors.
		kerr.CoordinatorLoadInProgress: transient, kerr.CoordinatorNotAvailable: transient, kerr.NotCoordinator: transient,
		kerr.GroupAuthorizationFailed: "Read on the group", kerr.InvalidGroupID: "--group", kerr.GroupIDNotFound: "--group",
		// Heartbeat, SyncGroup and OffsetCommit requests return these errors.
		kerr.RebalanceInProgress: transient, kerr.IllegalGeneration: transient, kerr.UnknownMemberID: transient,
		kerr.StaleMemberEpoch: transient, kerr.FencedMemberEpoch: transient, kerr.FencedInstanceID: "--instance-id",
		// JoinGroup requests return these errors.
		kerr.MemberIDRequired: transient, kerr.InconsistentGroupProtocol: "other consumers", kerr.GroupMaxSizeReached: "group.max.size",
		kerr.InvalidSessionTimeout: "session.timeout.ms", kerr.UnreleasedInstanceID: "--instance-id",
		// OffsetCommit and OffsetFetch requests return these errors.
		kerr.OffsetMetadataTooLarge: "offset.metadata.max.bytes", kerr.InvalidCommitOffsetSize: "max.message.bytes",
		kerr.UnstableOffsetCommit: "kafka-transactions.sh", kerr.TopicAuthorizationFailed: "Read and Describe",
		kerr.UnknownTopicOrPartition: transient, kerr.UnknownTopicID: transient,
		// Fetch requests return these errors. The stage handles OffsetOutOfRange by moving the
		// fetch position.
		kerr.OffsetOutOfRange: transient, kerr.OffsetNotAvailable: transient, kerr.OffsetMovedToTieredStorage: transient,
		kerr.NotLeaderForPartition: transient, kerr.LeaderNotAvailable: transient, kerr.ReplicaNotAvailable: transient,
		kerr.FencedLeaderEpoch: transient, kerr.UnknownLeaderEpoch: transient, kerr.KafkaStorageError: transient,
		kerr.InconsistentTopicID: transient, kerr.FetchSessionIDNotFound: transient, kerr.InvalidFetchSessionEpoch: transient,
		kerr.FetchSessionTopicIDError: transient, kerr.CorruptMessage: "kafka-dump-log.sh", kerr.UnsupportedCompressionType: "compression.type",
	}
	cluster, err := Open(nil, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	for code, expected := range expectedRemedies {
		err := cluster.ExplainGroupError(fmt.Errorf("request failed: %w", code))
		if !errors.Is(err, code) {
			t.Errorf("%s: error %q does not wrap the code", code.Message, err)
		}
		groupError, hasRemedy := errors.AsType[*GroupError](err)
		if hasRemedy != (expected != transient) || hasRemedy && !strings.Contains(groupError.Remedy, expected) {
			t.Errorf("%s: error is %q; expected remedy %q", code.Message, err, expected)
		}
	}
}
