package test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/testutil/e2e"
)

// newRecordsWithKeys returns one record per key, with the key's index as its value.
func newRecordsWithKeys(keys ...string) []*kgo.Record {
	records := make([]*kgo.Record, len(keys))
	for i, key := range keys {
		records[i] = kgo.KeyStringRecord(key, fmt.Sprint(i))
	}
	return records
}

func generateRecords(n, keys int) []*kgo.Record {
	records := make([]*kgo.Record, n)
	for i := range records {
		records[i] = &kgo.Record{Key: fmt.Appendf(nil, "%d-of-%d", i%keys, keys), Value: fmt.Append(nil, i)}
	}
	return records
}

// writeTempFile writes content to a new temporary file, and returns its path.
func writeTempFile(t *testing.T, content string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// writeKafkaConfig writes a --kafka-config file, and returns the flag that names it.
func writeKafkaConfig(t *testing.T, content string) (flag string) {
	t.Helper()
	return "--kafka-config=" + writeTempFile(t, content)
}

// injectProduceErrors fails every Produce request for topic until the returned function is called.
func injectProduceErrors(p *e2e.Pipeline, topic string) func() {
	return p.Kafka.Fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Err: kerr.NotEnoughReplicas, Count: -1}).Remove
}
