package kafka

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/cli/usage"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func writeFile[T string | []byte](t *testing.T, directory, name string, content T) string {
	t.Helper()
	path := filepath.Join(directory, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func openSettings(t *testing.T, brokers []string, content string) (*Cluster, error) {
	t.Helper()
	return Open(brokers, writeFile(t, t.TempDir(), "client.properties", content), nil)
}

func TestCompressionSettingSelectsTheBatchCodec(t *testing.T) {
	t.Parallel()
	for content, expected := range map[string]kgo.CompressionCodecType{
		"client.id=x":                   kgo.CodecSnappy,
		"compression.type=producer":     kgo.CodecSnappy,
		"compression.type=none":         kgo.CodecNone,
		"compression.type=uncompressed": kgo.CodecNone,
		"compression.type=GZIP":         kgo.CodecGzip,
		"compression.type=zstd":         kgo.CodecZstd,
		"compression.codec=lz4":         kgo.CodecLz4,
	} {
		cluster := must(openSettings(t, startFakeBroker(t, kfake.SeedTopics(1, "t")), content))
		client := must(cluster.NewClient(kgo.DefaultProduceTopic("t"), kgo.ConsumeTopics("t")))
		must(0, client.ProduceSync(t.Context(), kgo.SliceRecord(bytes.Repeat([]byte("v"), 1000))).FirstErr())
		if actual := client.PollFetches(t.Context()).Records()[0].Attrs.CompressionType(); actual != uint8(expected) {
			t.Errorf("settings %s: the compression codec is %d; expected %d", content, actual, expected)
		}
		client.Close()
	}
}

func TestConsumerSettingsAreParsed(t *testing.T) {
	t.Parallel()
	for content, expected := range map[string]ConsumerSettings{
		"client.id=x":                {},
		"session.timeout.ms = 45000": {SessionTimeout: 45 * time.Second},
		"session.timeout.ms=6000":    {SessionTimeout: 6 * time.Second},
		"auto.offset.reset=LATEST":   {OffsetReset: "latest"},
		"auto.offset.reset=largest":  {OffsetReset: "latest"},
		"auto.offset.reset=smallest": {OffsetReset: "earliest"},
	} {
		if actual := must(openSettings(t, nil, content)).ConsumerSettings(); actual != expected {
			t.Errorf("settings %s: ConsumerSettings returned %+v; expected %+v", content, actual, expected)
		}
	}
}

func TestCredentialErrorsMentionBackslashEscaping(t *testing.T) {
	t.Parallel()
	const prefix = "security.protocol=SASL_PLAINTEXT\nsasl.mechanisms=PLAIN\n"
	const hint = `write each backslash in sasl.password as \\`
	brokers := startFakeBroker(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "weir", `s3\cret`))
	expectConnectionResult(t, brokers, t.TempDir(), prefix+"sasl.username=weir\n"+`sasl.password=s3\\cret`, "")
	expectConnectionResult(t, brokers, t.TempDir(), prefix+"sasl.username=weir\n"+`sasl.password=s3\cret`, hint)
	// A final backslash joins the next line to the password.
	expectConnectionResult(t, brokers, t.TempDir(), prefix+"sasl.password=s3cret\\\nsasl.username=weir", hint)
	// A value in sasl.jaas.config is unescaped a second time.
	expectConnectionResult(t, brokers, t.TempDir(), "security.protocol=SASL_PLAINTEXT"+formatPasswordSettings("PLAIN", `s3\\\\cret`), "")
	expectConnectionResult(t, brokers, t.TempDir(), "security.protocol=SASL_PLAINTEXT"+formatPasswordSettings("PLAIN", `s3\\cret`), `in sasl.jaas.config as \\\\`)
}

func TestBrokersFlagOverridesConfigFile(t *testing.T) {
	t.Parallel()
	for flag, expected := range map[string]string{"": "[file:9092]", "a, SSL://b:1": "[a:9092 b:1]"} {
		if got := fmt.Sprint(must(openSettings(t, []string{flag}, "bootstrap.servers=file")).seeds); got != expected {
			t.Errorf("--brokers %q: seeds are %s, expected %s", flag, got, expected)
		}
	}
}

func TestInvalidConfigFileIsUsageError(t *testing.T) {
	t.Parallel()
	if _, err := openSettings(t, nil, "security.protocol=TLS"); !usage.Is(err) || !strings.Contains(err.Error(), "client.properties: security.protocol") {
		t.Errorf("got %v, expected a usage error that names the file and the key", err)
	}
}
