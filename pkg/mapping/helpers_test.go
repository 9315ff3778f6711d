package mapping_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/mapping"
	"github.com/weirbridge/weir/pkg/worker"
)

var echoHandler = worker.HandlerFunc(func(_ context.Context, record worker.Record) ([]worker.Result, error) {
	return []worker.Result{{Value: record.Value}}, nil
})

func wrapHandler(t testing.TB, inner worker.Handler, config mapping.Config) mapping.Handler {
	t.Helper()
	handler, err := mapping.Wrap(inner, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = handler.Close() })
	return handler
}

// A receivedRequest is a request as a net/http server parsed it.
type receivedRequest struct {
	*http.Request
	body string
}

// startService returns a mapped HTTP handler and the requests that its service receives.
// httpConfig.URL is relative to the service. A status of 0 means 200.
func startService(t *testing.T, httpConfig legacy.HTTPConfig, config mapping.Config, status int, replyBody string) (worker.Handler, chan receivedRequest) {
	t.Helper()
	requests := make(chan receivedRequest, 8)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- receivedRequest{r, string(body)}
		w.Header().Set("X-Request-Id", "r1")
		w.WriteHeader(cmp.Or(status, http.StatusOK))
		_, _ = io.WriteString(w, replyBody)
	}))
	t.Cleanup(server.Close)
	httpConfig.URL = server.URL + httpConfig.URL
	if err := config.ExtractTemplates(&httpConfig); err != nil {
		t.Fatal(err)
	}
	inner, err := legacy.HTTP(httpConfig)
	if err != nil {
		t.Fatal(err)
	}
	return wrapHandler(t, inner, config), requests
}

func writeFile(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// formatOutcome returns an error with its class, or each result as [KEY=]VALUE[ NAME:VALUE...].
func formatOutcome(results []worker.Result, err error) string {
	if err != nil {
		class := "failed"
		if errors.Is(err, worker.ErrUnavailable) {
			class = "unavailable"
		} else if errors.Is(err, worker.ErrRejected) {
			class = "rejected"
		}
		if errors.Is(err, worker.ErrOutcomeUnknown) {
			class += ", outcome unknown"
		}
		return fmt.Sprintf("%s: %v", class, err)
	}
	var lines []string
	for _, result := range results {
		line := string(result.Value)
		if result.Value == nil {
			line = "tombstone"
		}
		if result.Key != nil {
			line = string(result.Key) + "=" + line
		}
		for _, header := range result.Headers {
			line += fmt.Sprintf(" %s:%s", header.Key, header.Value)
		}
		lines = append(lines, line)
	}
	return cmp.Or(strings.Join(lines, " | "), "no results")
}

// checkOutcome compares actual with expected, in which a final "..." matches any suffix.
func checkOutcome(t *testing.T, name, actual, expected string) {
	t.Helper()
	if prefix, isPrefix := strings.CutSuffix(expected, "..."); actual != expected && (!isPrefix || !strings.HasPrefix(actual, prefix)) {
		t.Errorf("%s: the outcome is\n%.500s\nexpected\n%s", name, actual, expected)
	}
}
