package test

import (
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// TestOnDedicatedClusters runs the tests that start their own Apache Kafka. It is not parallel, because
// five starting JVMs would stall the other tests' processes for seconds.
func TestOnDedicatedClusters(t *testing.T) {
	testtool.SkipUnlessLong(t)
	for name, test := range map[string]func(*testing.T){
		"ACLs": testDocumentedACLs, "broker settings": testBrokerSettings, "created topics": testCreatedTopicSettings,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}
