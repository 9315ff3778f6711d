package stage

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/wire/weirpb"
)

func TestTransactionalIDsOfDifferentGroupsDiffer(t *testing.T) {
	isUsed := map[string]bool{"weir-replay-orders-dlt": true} // `dlt replay` uses this id.
	for group, instanceID := range map[string]string{"billing": "eu-0", "billing-eu": "0", "replay": "orders-dlt"} {
		config := &Config{Group: group, InstanceID: instanceID, ExactlyOnce: true}
		id := newTransactionalID(config)
		if isUsed[id] || !strings.HasPrefix(id, "weir-"+group+"-") || id != newTransactionalID(config) {
			t.Errorf("group %s and instance id %s have the transactional id %s; expected a unique, stable id with the prefix weir-%[1]s-", group, instanceID, id)
		}
		isUsed[id] = true
	}
}

func TestDeletedDeadLetterTopicIsRecreated(t *testing.T) {
	for name, config := range writeModes {
		t.Run(name, func(t *testing.T) {
			runWithCluster(t, 1, func(t *testing.T, c *testCluster) {
				c.produce(0, 2, 1)
				s := c.startStage(config)
				worker := s.connectWorker(2)
				records := worker.waitForRecords(2)
				rejectRecord := func(index int) {
					worker.sendSettle(&weirpb.Settle{Outcomes: []*weirpb.Outcome{{Id: records[index].Id, Kind: weirpb.Outcome_KIND_REJECTED}}})
				}
				rejectRecord(0)
				c.waitForCommit(1)

				client := c.newClient()
				defer client.Close()
				c.broker.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.TopicAuthorizationFailed, Count: 1})
				_, err := kadm.NewClient(client).DeleteTopic(t.Context(), deadLetterTopic)
				requireNoError(t, err)
				rejectRecord(1)
				waitUntil(t, "a report of the refused creation", func() bool { return s.hasLogged("a topic was deleted, and cannot be recreated") })
				c.waitForCommit(2)

				topic, err := kafka.DescribeTopic(t.Context(), client, deadLetterTopic)
				requireNoError(t, err)
				if hasLogged := s.hasLogged("recreated it"); topic.RetentionMs != -1 || !hasLogged {
					t.Errorf("retention.ms is %d, and the recreation was logged: %t; expected -1 and true", topic.RetentionMs, hasLogged)
				}
			})
		})
	}
}
