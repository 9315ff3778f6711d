package deadletter

import (
	"fmt"
	"strings"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/wire"
)

// NewTopicSpec describes the dead-letter topic to create for sources: no expiry, no
// compaction, the highest replication among them, and a size limit that fits their records.
func NewTopicSpec(name string, sources []kafka.Topic) kafka.TopicSpec {
	spec := kafka.TopicSpec{
		Name: name, Create: true,
		Configs: []map[string]string{
			{"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"},
			{"cleanup.policy": "delete", "retention.ms": "-1"},
			{"cleanup.policy": "delete"},
			nil,
		},
		Remedy: "create this dead-letter topic, or name another with --dlt",
	}
	maxSourceBytes := 0
	for _, source := range sources {
		maxSourceBytes = max(maxSourceBytes, source.MaxMessageBytes)
		spec.ReplicationFactor = max(spec.ReplicationFactor, source.ReplicationFactor)
		spec.MinInSyncReplicas = max(spec.MinInSyncReplicas, source.MinInSyncReplicas)
	}
	// A record that was compressed in the source can exceed the source's limit.
	spec.MaxMessageBytes = []int{max(maxSourceBytes, wire.MaxRecordBytes) + HeadroomBytes, maxSourceBytes + HeadroomBytes}
	return spec
}

// FormatRetentionWarning returns a warning with a remedy if the broker deletes
// records from the dead-letter topic. It returns "" if the broker does not, or if
// the topic's configs are unknown.
func FormatRetentionWarning(topic kafka.Topic) string {
	causes, remedy := ListRetentionLimits(topic), "retention.ms=-1,retention.bytes=-1"
	if topic.Compacted {
		causes, remedy = append(causes, "compaction"), "cleanup.policy=delete,"+remedy
	}
	if len(causes) == 0 {
		return ""
	}
	return fmt.Sprintf("Kafka deletes dead letters from topic %s (%s); set %s on it", topic.Name, strings.Join(causes, ", "), remedy)
}

// ListRetentionLimits returns the known configs that make topic's records expire.
func ListRetentionLimits(topic kafka.Topic) (limits []string) {
	const centuryMs = 100 * 365 * 24 * 60 * 60 * 1000 // Some operators write "unlimited" as a large number.
	if !topic.ConfigsKnown {
		return nil
	}
	if topic.RetentionMs >= 0 && topic.RetentionMs < centuryMs {
		limits = append(limits, fmt.Sprint("retention.ms=", topic.RetentionMs))
	}
	if topic.RetentionBytes >= 0 {
		limits = append(limits, fmt.Sprint("retention.bytes=", topic.RetentionBytes))
	}
	return limits
}
