package devbroker_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/devbroker"
)

func TestDelayedWritesPersistAcrossRestart(t *testing.T) {
	config := devbroker.Config{DataDir: t.TempDir(), Topics: []string{"t:1"}, WriteDelay: 100 * time.Millisecond}
	for run := range int64(2) {
		broker, err := devbroker.Start(config)
		if err != nil {
			t.Fatal(err)
		}
		client, err := kgo.NewClient(kgo.SeedBrokers(broker.Address), kgo.DefaultProduceTopic("t"))
		if err != nil {
			t.Fatal(err)
		}
		startTime := time.Now()
		record, err := client.ProduceSync(t.Context(), kgo.StringRecord("x")).First()
		if elapsed := time.Since(startTime); err != nil || record.Offset != run || elapsed < config.WriteDelay {
			t.Errorf("run %d: got offset %d after %v, with error %v; expected an offset equal to the run number, after at least WriteDelay", run, record.Offset, elapsed, err)
		}
		client.Close()
		broker.Close()
	}
}
