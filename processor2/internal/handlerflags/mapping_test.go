package handlerflags

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/weirbridge/weir/pkg/worker"
)

func TestMappingFlagsApplyToEachHandlerKind(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method+r.URL.Path+r.Header.Get("X-Id") == "PUT/kk" {
			_, _ = w.Write(body)
		}
	}))
	defer server.Close()
	for _, kind := range [][]string{
		{"--simulate", "0"},
		{"--exec", "cat"},
		{"--http", server.URL + `/\(.key)`, "--http-method", `\(.value.a.method)`, "--header", `X-Id: \(.key)`},
	} {
		handler, err := buildHandler(t, 1, append(kind, "--xml-array", "b", "--request", ".value.a.b", "--result", ".reply.body + [1]",
			"--result-key", ".result[0]", "--result-header", `n: \(.result | length)`, "--reject-when", "false", "--unavailable-when", "false")...)
		if err != nil {
			t.Fatal(err)
		}
		results, err := handler.Handle(t.Context(), worker.Record{Key: []byte("k"), Value: []byte("<a><method>put</method><b>x</b></a>")})
		if err != nil {
			t.Fatalf("%s: %v", kind[0], err)
		}
		if actual, expected := fmt.Sprintf("%s %s %s", results[0].Key, results[0].Value, results[0].Headers), `x ["x",1] [{n 2}]`; actual != expected {
			t.Errorf("%s: the result is %s; expected %s", kind[0], actual, expected)
		}
		_ = handler.(io.Closer).Close()
	}
}

func TestHandlerWithoutMappingIsNotWrapped(t *testing.T) {
	inner, _ := parseSimulator("0")
	if handler, err := new(Flags).wrapMapping(inner); err != nil || fmt.Sprintf("%T", handler) != fmt.Sprintf("%T", inner) {
		t.Errorf("wrapMapping returned %T, %v; expected %T", handler, err, inner)
	}
}
