package legacy

import (
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
)

func TestHeaderNamesKeepTheirCase(t *testing.T) {
	t.Parallel()
	address := startServerProcess(t, "python3", "testdata/server.py").address
	headers := []string{"SOAPAction: urn:price", "user-agent: billing", "Content-type: text/xml", "authorization: Bearer abc"}
	file := writeFile(t, filepath.Join(t.TempDir(), "headers"), "X-API-KEY: 1234")
	received := handleRecord(t, newHandler(t, HTTP, HTTPConfig{URL: "http://me:password@" + address + "/headers", Headers: headers, HeaderFile: file}), newRecord("a"))
	for _, line := range append(headers, "X-API-KEY: 1234") {
		name, _, _ := strings.Cut(strings.ToLower(line), " ")
		if !strings.Contains(received, "\n"+line+"\n") || strings.Count(strings.ToLower(received), name) != 1 {
			t.Errorf("expected exactly one %q in:\n%s", line, received)
		}
	}
}

func TestHeaderFileExpandsVariables(t *testing.T) {
	t.Setenv("ORDERS_TOKEN", "t0ken")
	t.Setenv("TWO_LINES", "a\nX-Injected: b")
	path := writeFile(t, filepath.Join(t.TempDir(), "headers"), "# ${UNSET_IN_COMMENT}\nAuthorization: Bearer $a ${ORDERS_TOKEN}\n")
	handler := newHandlerWithServer(t, HTTPConfig{HeaderFile: path}, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("Authorization"))
	})
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "=Bearer $a t0ken")
	for content, expected := range map[string]string{
		"\nA: ${NO_SUCH_TOKEN}": "*line 2 of * NO_SUCH_TOKEN, which is empty or not set",
		"A: ${TWO_LINES}":       "*line 1 of * is not one line*",
	} {
		_, err := HTTP(HTTPConfig{URL: "http://127.0.0.1:1", HeaderFile: writeFile(t, path, content)})
		expectMatch(t, formatOutcome(nil, err), expected)
	}
}
