package handlerflags

import (
	"io"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestFramedReplyOfDigitsIsAString(t *testing.T) {
	t.Parallel()
	handler, err := buildHandler(t, 1, "--exec", "cat", "--exec-mode", "stream", "--framing", "length2", "--result", "[.reply.body]")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = handler.(io.Closer).Close() }()
	for reply, expected := range map[string]string{
		"00123": `["00123"]`, "99123  ": `["99123  "]`, "1E5": `["1E5"]`, "null": `["null"]`, "": `[null]`,
		`{"a":1}`: `[{"a":1}]`, "[1]": "[[1]]", "<a>1</a>": `[{"a":"1"}]`,
	} {
		results, err := handler.Handle(t.Context(), worker.Record{Value: []byte(reply)})
		if err != nil || string(results[0].Value) != expected {
			t.Errorf("the results for %q are %+v with error %v; expected %s", reply, results, err, expected)
		}
	}
}

func TestUnavailableWhenIsRefusedWithAnInbox(t *testing.T) {
	args := []string{"--sql", "postgres://weir@127.0.0.1:1/bank", "--sql-statement", "SELECT 1", "--unavailable-when", "true"}
	if _, err := buildHandler(t, 1, args...); err != nil {
		t.Errorf("without --sql-inbox, the error is %v; expected none", err)
	}
	if _, err := buildHandler(t, 1, append(args, "--sql-inbox", "inbox")...); !usage.Is(err) || !strings.Contains(err.Error(), "--sql-state") {
		t.Errorf("with --sql-inbox, the error is %v; expected a usage error that names --sql-state", err)
	}
}
