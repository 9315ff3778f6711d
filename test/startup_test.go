package test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestStartUpInAnyOrder(t *testing.T) {
	t.Parallel()
	// These orders start each component first, last, and before and after each other component.
	for _, order := range []string{
		"broker producer stage worker", "worker stage producer broker", "stage broker worker producer", "producer worker broker stage",
	} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			for _, command := range []string{"processor1", "processor2", "sourceproducer"} {
				e2e.BuildCommand(t, command) // Build first, to shorten the time in which another process can take the ports.
			}
			brokers, stageAddress := e2e.FindFreeAddress(t), e2e.FindFreeAddress(t)
			start := func(command string, args ...string) {
				// The first log line follows the first connection attempt.
				e2e.Start(t, command, append(args, "--brokers", brokers)...).WaitForLogLine("")
			}
			var kafka *testkafka.Broker
			for part := range strings.FieldsSeq(order) {
				switch part {
				case "broker":
					kafka = testkafka.StartFake(t, kfake.Ports(int(netip.MustParseAddrPort(brokers).Port())))
				case "producer":
					start("sourceproducer", "--topic", "in", "--count", "10", "--rate", "0")
				case "stage":
					start("processor1", "--topic", "in", "--group", "g", "--listen", stageAddress, "--admin", "127.0.0.1:0")
				case "worker":
					start("processor2", "--stage", stageAddress, "--simulate", "0", "--sink", "out")
				}
			}
			history := audit.History{Sink: kafka.WaitForRecords("out", 10), Source: kafka.ReadAll("in"), ExpectedResult: slices.Clone[[]byte]}
			if err := history.Check(); err != nil || len(history.Sink) != 10 {
				t.Errorf("%d results, with violations %v; expected 10 results and no violation", len(history.Sink), err)
			}
		})
	}
}
