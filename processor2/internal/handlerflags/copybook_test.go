package handlerflags

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestCopybookFlags(t *testing.T) {
	t.Chdir(t.TempDir())
	const source = "01 BIN. 05 N PIC 9(4) COMP. 01 TEXT. 05 N PIC 9. 05 T PIC X(3). 01 LIST. 05 N PIC 9. 05 T PIC X OCCURS 3 DEPENDING N."
	if err := os.WriteFile("r", []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	const binary, text = " --copybook=r#BIN --reply-copybook=r#BIN", " --copybook=r#TEXT --reply-copybook=r#TEXT"
	for _, testCase := range []struct{ arguments, value, expected string }{
		{"--exec=cat" + binary, `{"N":3338}`, `{"N":3338}`}, // 3338 is CR LF.
		{"--exec=cat" + binary, `{"N":13}`, `{"N":13}`},
		{"--exec=cat --exec-mode=stream --framing=fixed:2" + binary, `{"N":2570}`, `{"N":2570}`},
		{"--exec=cat --exec-mode=stream --framing=fixed:4 --copybook=r#LIST --reply-copybook=r#LIST", `{"T":["a"]}`, `{"N":1,"T":["a"]}`},
		{"--exec=xargs --exec-mode=batch" + text, `{"N":1,"T":"a"}`, `{"N":1,"T":"a"}`},
		{"--exec=cat" + text, `{"N":1,"T":"ab\n"}`, "rejected: the value does not fit --copybook: a field contains a line break"},
		{"--exec=cat --source-copybook=r#TEXT --request={N:.value.N} --result={n:.reply.body.N,t:.value.T}" + binary, "7abc", `{"n":7,"t":"abc"}`},
		{"--exec=cat" + text, `{"N":10}`, "rejected: the value does not fit --copybook: N: "},
		{"--simulate=0s --reply-copybook=r#TEXT", "1a", "unknown outcome: the reply does not match --reply-copybook: the record has 2 bytes"},
		{"--simulate=0s --source-copybook=r#TEXT --charset=ibm037", "\xf1\xc1\x40\x40", `{"N":1,"T":"A"}`},
		{"--simulate=0s --source-copybook=r#TEXT", "1", "rejected: the value does not match --source-copybook"},
		{"--exec=cat --exec-mode=batch" + binary, "", "has a binary field at line 1, and the handler is line-based"},
		{"--exec=cat --exec-mode=stream --exec-echo-id --charset=ibm037" + text, "", "is in EBCDIC, and the handler is line-based"},
		{"--tcp=127.0.0.1:1 --framing=line" + binary, "", "line-based"},
		{"--tcp=127.0.0.1:1 --framing=fixed:2:3" + binary, "", "--reply-copybook r#BIN describes 2 bytes, and --framing has 3"},
		{"--http=http://127.0.0.1:1 --http-batch" + text, "", "do not apply with --http-batch"},
		{"--exec=cat --charset=ibm037", "", "--charset needs --copybook"},
		{"--exec=cat --charset=utf-8" + text, "", "is not one of ascii"},
		{"--exec=cat --copybook=r", "", "the copybook has BIN, TEXT, LIST"},
	} {
		if actual := callCopybookHandler(t, testCase.arguments, testCase.value); !strings.Contains(actual, testCase.expected) {
			t.Errorf("%s with %q: got %q; expected %q", testCase.arguments, testCase.value, actual, testCase.expected)
		}
	}
}

// callCopybookHandler returns the result for value, or else the start-up error or the call's error.
func callCopybookHandler(t *testing.T, arguments, value string) string {
	var flags Flags
	if _, err := kong.Must(&flags, Defaults).Parse(strings.Fields(arguments)); err != nil {
		t.Fatal(err)
	}
	handler, err := flags.Handler(2)
	if err != nil {
		return err.Error()
	}
	defer handler.(io.Closer).Close()
	exchange := &middleware.Exchange{ContentType: "application/json"}
	results, err := handler.Handle(middleware.WithExchange(t.Context(), exchange), worker.Record{Value: []byte(value)})
	switch {
	case errors.Is(err, worker.ErrRejected):
		return "rejected: " + err.Error()
	case errors.Is(err, worker.ErrOutcomeUnknown):
		return "unknown outcome: " + err.Error()
	case err != nil:
		return err.Error()
	case flags.Copybook != "" && exchange.ContentType != "":
		t.Errorf("%s: ContentType is %q; expected none", arguments, exchange.ContentType)
	case flags.Result == "" && exchange.HasReply && string(exchange.ReplyBody) != string(results[0].Value):
		t.Errorf("%s: ReplyBody is %q; expected %q", arguments, exchange.ReplyBody, results[0].Value)
	}
	return string(results[0].Value)
}
