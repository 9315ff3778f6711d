package test

import (
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
)

func TestEveryProducerUsesTheConfiguredCompression(t *testing.T) {
	t.Parallel()
	// A client sends a batch uncompressed if compression would not shrink it.
	accepted, rejected := strings.Repeat("a", 2000), strings.Repeat("r", 2000)
	settingsFlag, inputPath := writeKafkaConfig(t, "compression.type=gzip\n"), writeTempFile(t, accepted+"\n"+rejected+"\n")

	p := e2e.New(t, 1)
	p.Service.SetHandler(audit.SelectHandler(matchValues(rejected), audit.RespondWith(422), audit.Echo))
	readCommandOutput(t, p.StartProducer(settingsFlag, "--file", inputPath))
	p.StartWorker(p.StartStage(settingsFlag), 1, settingsFlag)
	p.WaitForZeroLag()
	readCommandOutput(t, e2e.Start(t, "processor1", buildDLTArgs(p, "replay", settingsFlag, "--allow-other-groups")...))

	for topic, recordCount := range map[string]int{p.Source: 3, p.Sink: 1, p.DeadLetterTopic: 2} {
		for _, record := range p.Kafka.WaitForRecords(topic, recordCount) {
			if codec := record.Attrs.CompressionType(); codec != uint8(kgo.CodecGzip) {
				t.Errorf("offset %d of %s has codec %d, expected gzip", record.Offset, topic, codec)
			}
		}
	}
}
