package test

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestReleasedReplaySkipsDismissedLetters(t *testing.T) {
	testtool.SkipUnlessLong(t) // The test compiles the released processor1.
	t.Parallel()
	released := e2e.BuildReleasedCommand(t, "processor1")
	broker := testkafka.Start(t)
	source, deadLetterTopic := broker.NewTopic(1), broker.NewTopic(1)
	for _, entry := range []struct {
		offset       int64
		value, cause string
	}{{0, "dismissed", "failed"}, {0, "dismissed", "rejected"}, {1, "pending", "failed"}} {
		original := &kgo.Record{Topic: source, Offset: entry.offset, Timestamp: time.UnixMilli(0), Value: []byte(entry.value)}
		letter, err := deadletter.Build(original, false, "g", deadLetterTopic, deadletter.Cause{Class: entry.cause}, 1000)
		if err != nil {
			t.Fatal(err)
		}
		broker.Produce(deadLetterTopic, letter)
	}
	runCommand := func(program string, args ...string) string {
		return testtool.Run(t, program, append(args, "--topic", source, "--dlt", deadLetterTopic, "--brokers", broker.Address())...)
	}

	// The filter matches only the second of two duplicates.
	runCommand(e2e.BuildCommand(t, "processor1"), "dlt", "dismiss", "--cause", "rejected")
	output := runCommand(released, "dlt", "replay")
	if values := testkafka.GetValues(broker.WaitForRecords(source, 1)); strings.Join(values, ",") != "pending" {
		t.Errorf("the source contains %q, expected only the pending record; the replay printed %s", values, output)
	}
}
