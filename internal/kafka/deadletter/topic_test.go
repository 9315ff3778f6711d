package deadletter

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/wire"
)

func waitForTopic(t *testing.T, broker *testkafka.Broker, spec kafka.TopicSpec) kafka.Topic {
	t.Helper()
	topic, err := broker.Cluster.WaitForTopic(t.Context(), spec)
	if err != nil {
		t.Fatal(err)
	}
	return topic
}

func TestTopicCreationRelaxesOnlyRefusedSettings(t *testing.T) {
	t.Parallel()
	t.Run("replication", func(t *testing.T) {
		broker := testkafka.Start(t)
		topic := waitForTopic(t, broker, NewTopicSpec(broker.NewName(), []kafka.Topic{{ReplicationFactor: 9, MinInSyncReplicas: 8}}))
		if topic.RetentionMs != -1 || topic.MinInSyncReplicas > topic.ReplicationFactor || topic.MaxMessageBytes != wire.MaxRecordBytes+HeadroomBytes {
			t.Errorf("the created topic is %+v; expected no retention limit, valid replication settings and MaxMessageBytes of MaxRecordBytes+HeadroomBytes", topic)
		}
	})
	t.Run("retention", func(t *testing.T) {
		broker := testkafka.StartFake(t)
		broker.Fake.ControlKey(kmsg.CreateTopics.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
			broker.Fake.KeepControl()
			topic := request.(*kmsg.CreateTopicsRequest).Topics[0]
			for _, config := range topic.Configs {
				if config.Name == "retention.ms" {
					response := request.ResponseKind().(*kmsg.CreateTopicsResponse)
					response.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: topic.Topic, ErrorCode: kerr.PolicyViolation.Code}}
					return response, nil, true
				}
			}
			return nil, nil, false
		})
		topic := waitForTopic(t, broker, NewTopicSpec(broker.NewName(), []kafka.Topic{{ReplicationFactor: 1}}))
		if FormatRetentionWarning(topic) == "" || topic.MaxMessageBytes != wire.MaxRecordBytes+HeadroomBytes {
			t.Errorf("the created topic is %+v; expected a retention warning and MaxMessageBytes of MaxRecordBytes+HeadroomBytes", topic)
		}
	})
}

func TestRetentionWarningNamesCause(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	for configs, expected := range map[string]string{
		"retention.ms=-1":                                 "",
		"retention.ms=9223372036854775807":                "",
		"retention.ms=1000":                               "(retention.ms=1000)",
		"retention.ms=-1 retention.bytes=5000000":         "(retention.bytes=5000000)",
		"cleanup.policy=compact retention.ms=1000":        "(compaction)",
		"cleanup.policy=compact,delete retention.ms=1000": "(retention.ms=1000, compaction)",
	} {
		warning := FormatRetentionWarning(waitForTopic(t, broker, kafka.TopicSpec{Name: broker.NewTopic(1, strings.Fields(configs)...)}))
		if !strings.Contains(warning, expected) || expected == "" && warning != "" {
			t.Errorf("with configs %s, the retention warning is %q; expected %q", configs, warning, expected)
		}
	}
	if warning := FormatRetentionWarning(kafka.Topic{Name: "unauthorized"}); warning != "" {
		t.Errorf("with unknown configs, the retention warning is %q; expected none", warning)
	}
}
