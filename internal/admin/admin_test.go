package admin

import (
	"bufio"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/groupstate"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
)

// A fakeStage is a Stage that returns a snapshot set by the test.
type fakeStage struct {
	mu       sync.Mutex
	snapshot status.Snapshot
	skips    []string
}

func (s *fakeStage) updateSnapshot(change func(*status.Snapshot)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.snapshot)
}

func (s *fakeStage) Snapshot() (now status.Snapshot) {
	s.updateSnapshot(func(snapshot *status.Snapshot) { now, now.At = *snapshot, time.Now() })
	return now
}

func (s *fakeStage) Pause()  { s.updateSnapshot(func(s *status.Snapshot) { s.Paused = true }) }
func (s *fakeStage) Resume() { s.updateSnapshot(func(s *status.Snapshot) { s.Paused = false }) }

func (s *fakeStage) ChangeControls(_ context.Context, change groupstate.Change) error {
	if change.Paused != nil {
		s.updateSnapshot(func(s *status.Snapshot) { s.Paused, s.Controls.GroupPaused = *change.Paused, *change.Paused })
	}
	return nil
}

func (s *fakeStage) Skip(_ context.Context, position *record.Position, wholeKey bool) (scheduler.Progress, error) {
	if position.Topic != "orders" {
		return scheduler.Progress{}, errors.New("partition is not assigned")
	}
	s.updateSnapshot(func(*status.Snapshot) {
		s.skips = append(s.skips, fmt.Sprint(position.Partition, position.Offset, wholeKey))
	})
	return scheduler.Progress{DeadLetterCount: 1}, nil
}

func (s *fakeStage) Retry(context.Context, *record.Position, scheduler.RetryOptions) (scheduler.Progress, error) {
	return scheduler.Progress{DoneCount: 1}, nil
}

// startServer serves on address until stop is called or the test ends.
func startServer(t *testing.T, address string, serve func(context.Context, net.Listener) error) (url string, stop func()) {
	t.Helper()
	listener, err := net.Listen("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := serve(ctx, listener); err != nil {
			t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return "http://" + listener.Addr().String(), stop
}

func (s *fakeStage) newServeFunc(config Config) func(context.Context, net.Listener) error {
	return func(ctx context.Context, l net.Listener) error { return Serve(ctx, l, s, config) }
}

const loopbackAddress = "127.0.0.1:0"

// sendRequest sends a request such as "GET /status", and returns the status code and body.
// headers alternates names and values.
func sendRequest(t *testing.T, url, request, body string, headers ...string) (int, string) {
	t.Helper()
	method, path, _ := strings.Cut(request, " ")
	r, _ := http.NewRequestWithContext(t.Context(), method, url+path, strings.NewReader(body))
	for header := range slices.Chunk(headers, 2) {
		r.Header.Set(header[0], header[1])
	}
	r.Host = cmp.Or(r.Header.Get("Host"), r.Host)
	response, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(reply)
}

func TestStatusIsCurrentAndHasNoNullLists(t *testing.T) {
	t.Parallel()
	stage := &fakeStage{}
	url, _ := startServer(t, loopbackAddress, stage.newServeFunc(Config{}))
	for lag := range int64(5) {
		stage.updateSnapshot(func(s *status.Snapshot) { s.Lag, s.GroupLag, s.GroupPartitions = lag, 9, 4 })
		_, body := sendRequest(t, url, "GET /status", "")
		for _, expected := range []string{
			fmt.Sprintf(`"lag":%d,`, lag), `"state":"no-worker"`, `"workers":[]`, `"partitions":[]`, `"in_flight":0`, `"credit":0`,
			`"buffered_bytes":0`, "0 of the group's 4 partitions; the whole group's lag is 9",
		} {
			if !strings.Contains(body, expected) {
				t.Fatalf("response body %s does not contain %s", body, expected)
			}
		}
	}
}

func TestAccessControl(t *testing.T) {
	t.Parallel()
	const bearer = "Bearer sesame"
	for _, c := range []struct {
		token, request string
		headers        []string
		expected       int
	}{
		{"", "POST /pause", nil, 200},
		{"", "POST /pause", []string{"Host", "localhost:1", "Origin", "http://localhost:1"}, 200},
		{"", "GET /status", []string{"Host", "[::1]:1"}, 200},
		{"", "GET /pause", nil, 405},
		{"", "POST /pause", []string{"Origin", "http://other.example"}, 403},
		{"", "POST /pause", []string{"Origin", "null"}, 403},
		{"", "POST /pause", []string{"Sec-Fetch-Site", "same-site"}, 403},
		{"", "POST /pause", []string{"Host", "other.example", "Origin", "http://other.example"}, 403},
		{"", "GET /status", []string{"Host", "127.0.0.1.other.example"}, 403},
		{"", "GET /metrics", []string{"Host", "weir.example"}, 200},
		{"sesame", "POST /pause", []string{"Authorization", bearer, "Host", "weir.example"}, 200},
		{"sesame", "POST /pause", []string{"Authorization", bearer, "Origin", "http://other.example"}, 403},
		{"sesame", "POST /pause", []string{"Authorization", "Bearer sesam"}, 401},
		{"sesame", "POST /pause", nil, 401},
		{"sesame", "GET /status?token=sesame", nil, 401},
		{"sesame", "GET /events", nil, 401},
		{"sesame", "GET /", nil, 401},
		{"sesame", "GET /assets/main.js", nil, 401},
		{"sesame", "GET /metrics", nil, 200},
		{"sesame", "GET /healthz", nil, 200},
		{"sesame", "GET /readyz", nil, 200},
	} {
		stage := &fakeStage{}
		url, stop := startServer(t, loopbackAddress, stage.newServeFunc(Config{Token: c.token}))
		code, _ := sendRequest(t, url, c.request, "", c.headers...)
		if paused := stage.Snapshot().Paused; code != c.expected || paused != (c.expected == 200 && c.request == "POST /pause") {
			t.Errorf("case %+v: got status %d and paused %v; expected the case's status, and a pause only after an accepted POST /pause", c, code, paused)
		}
		stop()
	}
}

func TestRetryRejectsInvalidRequests(t *testing.T) {
	t.Parallel()
	url, _ := startServer(t, loopbackAddress, new(fakeStage).newServeFunc(Config{Token: "sesame"}))
	formatRequest := func(valueBytes int) string {
		return fmt.Sprintf(`{"record":"orders:3:1","value_base64":%q}`, base64.StdEncoding.EncodeToString(make([]byte, valueBytes)))
	}
	for body, expected := range map[string]int{
		`{"all":true}`: 200, formatRequest(MaxValueBytes): 200, formatRequest(MaxValueBytes + 1): 413, formatRequest(MaxValueBytes + 2*maxBodyBytes): 413,
		`{}`: 400, `{"all":true,"record":"orders:3:1"}`: 400, `{"all":true,"value_base64":"e30="}`: 400, `{"record":"orders:3:1","value_base64":"{}"}`: 400,
		`{"all":true,"idempotency_key":"other"}`: 400, `{"all":true,"wait_seconds":-1}`: 400,
	} {
		if code, reply := sendRequest(t, url, "POST /retry", body, "Authorization", "Bearer sesame"); code != expected {
			t.Errorf("POST /retry with body %.80s: got status %d and reply %s; expected status %d", body, code, reply, expected)
		}
	}
	if code, _ := sendRequest(t, url, "POST /retry", `{"all":true}`); code != 401 {
		t.Errorf("POST /retry without the token returned status %d; expected 401", code)
	}
}

func TestSkipRejectsInvalidRequests(t *testing.T) {
	t.Parallel()
	stage := &fakeStage{}
	url, _ := startServer(t, loopbackAddress, stage.newServeFunc(Config{}))
	for body, expected := range map[string]int{
		`{"record":"orders:3:1042","whole_key":true}`: 200, `{"record":"other:3:1042"}`: 409, ``: 400, `{}`: 400,
		`{"record":"orders:3:-1"}`: 400, `{"record":"orders:4294967299:1"}`: 400, `{"record":"orders:3:1","key":true}`: 400,
	} {
		if code, reply := sendRequest(t, url, "POST /skip", body); code != expected {
			t.Errorf("POST /skip with body %s: got status %d and reply %s; expected status %d", body, code, reply, expected)
		}
	}
	stage.updateSnapshot(func(*status.Snapshot) {
		if !slices.Equal(stage.skips, []string{"3 1042 true"}) {
			t.Errorf("the stage received the skips %q; expected only \"3 1042 true\"", stage.skips)
		}
	})
}

func TestProbesSucceedDuringStalls(t *testing.T) {
	t.Parallel()
	stage := &fakeStage{}
	stage.snapshot.Rebalancing = true
	url, _ := startServer(t, loopbackAddress, stage.newServeFunc(Config{}))
	for i, step := range []struct {
		snapshot   status.Snapshot
		checkReady int
	}{
		{status.Snapshot{Rebalancing: true}, 503},
		{status.Snapshot{Lag: 1e6}, 200},
		{status.Snapshot{Rebalancing: true, Paused: true, KafkaError: "gone"}, 200},
		{status.Snapshot{Stopping: true}, 503},
	} {
		stage.updateSnapshot(func(s *status.Snapshot) { *s = step.snapshot })
		sendRequest(t, url, "GET /status", "")
		readyCode, _ := sendRequest(t, url, "GET /readyz", "")
		if healthy, _ := sendRequest(t, url, "GET /healthz", ""); readyCode != step.checkReady || healthy != 200 {
			t.Errorf("step %d: the readiness status is %d and the health status is %d; expected %d and 200", i, readyCode, healthy, step.checkReady)
		}
	}
}

// A blockedResponseWriter blocks in Write until closed is closed.
type blockedResponseWriter struct {
	*httptest.ResponseRecorder
	blocked *sync.WaitGroup
	closed  <-chan struct{}
}

func (v blockedResponseWriter) Write([]byte) (int, error) {
	v.blocked.Done()
	<-v.closed
	return 0, net.ErrClosed
}

func TestBlockedEventStreamsAreBoundedAndDoNotBlockRequests(t *testing.T) {
	t.Parallel()
	routes := newStageRoutes(newSampler(&fakeStage{}, Config{}.getLogger()), Config{})
	server := httptest.NewServer(routes)
	defer server.Close()
	var blocked, streams sync.WaitGroup
	closed := make(chan struct{})
	blocked.Add(maxEventStreams)
	for range maxEventStreams {
		streams.Go(func() {
			routes.ServeHTTP(blockedResponseWriter{httptest.NewRecorder(), &blocked, closed}, httptest.NewRequest(http.MethodGet, "http://localhost/events", nil))
		})
	}
	blocked.Wait()
	for request, expected := range map[string]int{"GET /events": 503, "POST /pause": 200, "GET /metrics": 200} {
		if code, _ := sendRequest(t, server.URL, request, ""); code != expected {
			t.Errorf("request %s returned status %d; expected %d", request, code, expected)
		}
	}
	close(closed)
	streams.Wait()

	response, err := http.Get(server.URL + "/events")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if frame, _ := bufio.NewReader(response.Body).ReadString('\n'); !strings.HasPrefix(frame, `data: {"status":{"state":"paused"`) {
		t.Errorf("after the blocked streams closed, a new stream received %q; expected a paused status", frame)
	}
}
