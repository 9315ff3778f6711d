package dlt

import (
	"testing"

	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestListDecodesFramedLetters(t *testing.T) {
	t.Parallel()
	server := srfake.New()
	defer server.Close()
	server.SeedSchema("a-key", 1, 1, sr.Schema{Schema: `"string"`})
	server.SeedSchema("a-value", 1, 2, sr.Schema{Schema: `{"type":"record","name":"A","fields":[{"name":"count","type":"int"}]}`})
	f := newFixture(t, testkafka.Start(t))
	valid, truncated := f.buildLetterAtOffset(1, "\x00\x00\x00\x00\x01\x02k", "g", rejectedCause), f.buildLetterAtOffset(2, "b", "g", rejectedCause)
	valid.Value, truncated.Value = []byte{0, 0, 0, 0, 2, 14}, []byte{0, 0, 0, 0, 2}
	f.Produce(f.dlt, valid, truncated)

	flag := "--schema-registry=" + server.URL()
	f.expectOutput(`(?s)VALUE\n.* k +pending .*\{"count":7\}\n.*\(not decoded\)\n$`, "list", flag)
	f.expectOutput(`"value":"\\u0000.*"decoded":\{"key":"k","value":\{"count":7\}\}\}\n.*"decoded":\{"error":".*field count`, "list", "--json", flag)
	f.expectOutput(`(?s)check the path.*check the path`, "list", "--json", flag+"/wrong")
}

func TestKeyFilterMatchesDecodedKey(t *testing.T) {
	t.Parallel()
	server := srfake.New()
	defer server.Close()
	server.SeedSchema("a-key", 1, 1, sr.Schema{Schema: `"string"`})
	f := newFixture(t, testkafka.Start(t))
	f.Produce(f.dlt, f.buildLetterAtOffset(1, "\x00\x00\x00\x00\x01\x02j", "g", rejectedCause),
		f.buildLetterAtOffset(2, "\x00\x00\x00\x00\x01\x02k", "g", rejectedCause))

	flag := "--schema-registry=" + server.URL()
	f.expectOutput(`^.*VALUE\n.* k +pending .*\n$`, "list", "--key=k", flag)
	if output, err := f.runCommand(t.Context(), "replay", "--key=k", flag+"/wrong"); err == nil {
		t.Errorf("replay printed %q without a registry; expected an error", output)
	}
	f.expectOutput(`1 dead letter`, "replay", "--key=k", flag)
	f.expectValues(f.source, "2")
}
