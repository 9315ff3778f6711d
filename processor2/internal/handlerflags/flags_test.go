package handlerflags

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/alecthomas/kong"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/worker"
)

func buildHandler(t *testing.T, batchSize int, args ...string) (worker.Handler, error) {
	t.Helper()
	var flags Flags
	if _, err := kong.Must(&flags, Defaults).Parse(args); err != nil {
		t.Fatal(err)
	}
	return flags.Handler(batchSize)
}

func TestInvalidFlagsAreUsageErrors(t *testing.T) {
	const service = "--http http://127.0.0.1:1 "
	for args, expected := range map[string]string{
		"":                                       "choose a handler",
		"--exec cat --simulate 0":                "only one of",
		"--simulate 5":                           "with a unit",
		"--simulate 1s,":                         "not a duration",
		"--simulate 1s:NaN":                      "not a weight",
		"--simulate 1s:0":                        "above 0",
		"--simulate 0 --max-reply 1MiB":          "do not apply to --simulate",
		"--http localhost:8080":                  "needs a URL such as",
		service + "--binary":                     "--binary needs --exec",
		service + "--header token":               "Name: value",
		service + "--header Idempotency-Key:1":   "Weir sets",
		service + "--header A:${NO_SUCH_TOKEN}":  "NO_SUCH_TOKEN, which is empty or not set",
		service + "--header-file no-such-file":   "no-such-file",
		service + "--http-status 404":            "CODE=OUTCOME",
		service + "--http-status 404=skip":       "choose done, rejected",
		service + "--http-status 44=done":        "200 to 599",
		service + "--http-ca ca.pem":             "https://",
		"--exec cat --header A:b":                "--header needs --http",
		"--exec cat --exec-mode fast":            "once, batch or stream",
		"--exec cat --exec-mode batch":           "--batch 100",
		"--exec cat --exec-mode stream":          "needs --exec-sentinel or --exec-echo-id",
		"--exec cat --exec-terminal":             "needs --exec-mode stream",
		"--exec cat --exec-echo-id":              "need --exec-mode",
		"--exec cat --exec-mode stream --binary": "--binary needs --exec-mode once",

		service + "--http-idempotency-format guid": "plain, quoted, uuid or quoted-uuid",
		service + "--http-max-connection-age=-1s":  "must be above 0",
		service + "--http-legacy-tls":              "https://",

		"--exec cat --exec-mode stream --exec-sentinel PING": "--exec-sentinel-reply",
	} {
		if _, err := buildHandler(t, 1, strings.Fields(args)...); !usage.Is(err) || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected a usage error with %q", args, err, expected)
		}
	}
}

func TestHTTPFlagsApplyToRequest(t *testing.T) {
	t.Setenv("ORDERS_TOKEN", "t0ken")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusAccepted)
		_, _ = fmt.Fprintln(w, r.Method, r.Header["Content-Type"], r.Header["Accept"], r.Header["X-Token"], r.Header["Weir-Headers"])
	}))
	defer server.Close()
	handler, err := buildHandler(t, 100, "--http", server.URL, "--http-method", "put", "--http-content-type", "text/xml", "--omit-record-headers",
		"--header", "Accept: a, b", "--header", "X-Token: $a ${ORDERS_TOKEN}", "--http-status", "404=rejected, 502=unavailable")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = handler.(io.Closer).Close() }()
	if _, ok := handler.(worker.BatchHandler); ok {
		t.Error("--batch without --http-batch returned a BatchHandler")
	}
	results, err := handler.Handle(t.Context(), worker.Record{Headers: []worker.Header{{Key: "h"}}})
	if expected := "PUT [text/xml] [a, b] [$a t0ken] []\n"; err != nil || string(results[0].Value) != expected {
		t.Errorf("got %v, %v; expected %q", results, err, expected)
	}
}

func TestIdempotencyFormat(t *testing.T) {
	const expectedUUID = "bb489ade-ca0e-5000-bc92-a147c964e06f" // Python: uuid.uuid5(uuid.NAMESPACE_URL, "g-41")
	requests := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- r.Header.Get("Idempotency-Key") + " " + string(body)
		w.WriteHeader(http.StatusNoContent)
	}))
	defer server.Close()
	sendRecord := func(args ...string) string {
		handler, err := buildHandler(t, 1, append(args, "--http", server.URL)...)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = handler.(io.Closer).Close() }()
		if _, err := handler.Handle(t.Context(), worker.Record{Offset: 41}.WithIdempotencyPrefix("g-")); err != nil {
			t.Fatal(err)
		}
		return strings.TrimSpace(<-requests)
	}
	for format, expected := range map[string]string{"plain": "g-41", "quoted": `"g-41"`, "uuid": expectedUUID, "quoted-uuid": `"` + expectedUUID + `"`} {
		if actual := sendRecord("--http-idempotency-format", format); actual != expected {
			t.Errorf("%s: Idempotency-Key = %s, expected %s", format, actual, expected)
		}
	}
	batchPattern := regexp.MustCompile(`^"[0-9a-f-]{36}" \[\{"id":"` + expectedUUID + `"`)
	if actual := sendRecord("--http-idempotency-format", "quoted-uuid", "--http-batch"); !batchPattern.MatchString(actual) {
		t.Errorf("batch request = %s, expected %s", actual, batchPattern)
	}
}

func TestSimulatorSelectsDelayByWeight(t *testing.T) {
	s, err := parseSimulator("1s:80, 9s:0, 5s:20")
	if err != nil {
		t.Fatal(err)
	}
	for fraction, expected := range map[float64]time.Duration{0: time.Second, 0.79: time.Second, 0.8: 5 * time.Second, 0.999: 5 * time.Second} {
		if got := s.selectDelay(fraction); got != expected {
			t.Errorf("at %v: got %v, expected %v", fraction, got, expected)
		}
	}
}

func TestSimulatorEchoesValueAfterDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for spec, expected := range map[string]time.Duration{"0": 0, "2s": 2 * time.Second} {
			handler, _ := buildHandler(t, 1, "--simulate", spec)
			start := time.Now()
			results, err := handler.Handle(t.Context(), worker.Record{Value: []byte("a")})
			if err != nil || string(results[0].Value) != "a" || time.Since(start) != expected {
				t.Errorf("%s: got %v, %v after %v", spec, results, err, time.Since(start))
			}
		}
		handler, _ := buildHandler(t, 1, "--simulate", "1h")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := handler.Handle(ctx, worker.Record{}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, expected a timeout", err)
		}
	})
}
