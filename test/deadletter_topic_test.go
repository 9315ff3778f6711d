package test

import (
	"testing"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

// testCreatedTopicSettings checks that the topics that Weir creates have no expiry, and the source's replication.
func testCreatedTopicSettings(t *testing.T) {
	broker, _ := testkafka.StartApache(t, "--nodes", "3", "--set", "default.replication.factor=1", "--set", "min.insync.replicas=1")
	p := e2e.NewWithBroker(t, broker, 1)
	p.Source = broker.NewName()
	p.DeadLetterTopic = p.Source + "-dlt"
	if _, err := broker.Admin.CreateTopic(t.Context(), 1, 3, map[string]*string{"min.insync.replicas": new("2")}, p.Source); err != nil {
		t.Fatal(err)
	}
	p.Service.SetHandler(audit.RespondWith(422))
	p.Produce(1, 1)
	p.StartWorker(p.StartStage(), 1)
	broker.WaitForRecords(p.DeadLetterTopic, 1)
	runProcessor1(t, buildDLTArgs(p, "replay"), "1 dead letter")

	for name, compacted := range map[string]bool{p.DeadLetterTopic: false, p.DeadLetterTopic + "-replayed": true} {
		topic, err := broker.Cluster.WaitForTopic(t.Context(), kafka.TopicSpec{Name: name})
		if err != nil || topic.ReplicationFactor != 3 || topic.MinInSyncReplicas != 2 ||
			topic.RetentionMs != -1 || topic.RetentionBytes != -1 || topic.Compacted != compacted {
			t.Errorf("the dead-letter topic is %+v, with error %v; expected 3 replicas, 2 in sync, no expiry, and Compacted=%t", topic, err, compacted)
		}
	}
}
