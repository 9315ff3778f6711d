package interop

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka/deadletter"
	"github.com/weirbridge/weir/internal/testutil/e2e"
)

const (
	tokenLifetime = 2 * time.Second
	clientSecret  = "client-s3cret"
)

// A policyService is a REST service and its OAuth2 token endpoint.
type policyService struct {
	mu sync.Mutex
	// expiries has the expiry of each Authorization value.
	expiries map[string]time.Time
	policies map[string]string
	// callCount counts the authorized calls.
	callCount int
}

func (s *policyService) issueToken(w http.ResponseWriter, r *http.Request) {
	if id, secret, _ := r.BasicAuth(); id != "weir" || secret != clientSecret || r.FormValue("grant_type") != "client_credentials" {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	token := fmt.Sprint("access-token-", len(s.expiries))
	s.expiries["Bearer "+token] = time.Now().Add(tokenLifetime)
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(w, `{"access_token":%q,"token_type":"bearer","expires_in":%.0f}`, token, tokenLifetime.Seconds())
}

func (s *policyService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	s.mu.Lock()
	defer s.mu.Unlock()
	if r.URL.Path == "/token" {
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		s.issueToken(w, r)
		return
	}
	if time.Now().After(s.expiries[r.Header.Get("Authorization")]) {
		w.WriteHeader(http.StatusUnauthorized)
		return
	}
	s.callCount++
	id, isPolicy := strings.CutPrefix(r.URL.Path, "/policies/")
	switch {
	case !isPolicy, id == "unroutable", r.Method == http.MethodDelete && s.policies[id] == "":
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodDelete && len(body) == 0:
		delete(s.policies, id)
		w.WriteHeader(http.StatusNoContent)
	case r.Method == http.MethodPut && r.Header.Get("Content-Type") == "application/json":
		s.policies[id] = string(body)
	default:
		w.WriteHeader(http.StatusBadRequest)
	}
}

func (s *policyService) countTokens() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.expiries)
}

// newChangeEvents returns the create and update events of a row, and its final state. If isDeleted,
// a delete event and a tombstone follow.
func newChangeEvents(id string, isDeleted bool) (events []*kgo.Record, finalRow string) {
	key := fmt.Appendf(nil, `{"id":%q}`, id)
	addEvent := func(operation, before, after string) {
		value := fmt.Appendf(nil, `{"before":%s,"after":%s,"source":{"table":"policies"},"op":%q,"ts_ms":1700000000000}`, before, after, operation)
		events = append(events, &kgo.Record{Key: key, Value: value})
	}
	created, updated := fmt.Sprintf(`{"id":%q,"premium":10.00}`, id), fmt.Sprintf(`{"id":%q,"premium":1234567890123456789.10}`, id)
	addEvent("c", "null", created)
	addEvent("u", created, updated)
	if isDeleted {
		addEvent("d", updated, "null")
		events = append(events, &kgo.Record{Key: key})
	}
	return events, updated
}

func TestRecipeAppliesDebeziumTopicAcrossTokenExpiries(t *testing.T) {
	t.Parallel()
	service := &policyService{expiries: map[string]time.Time{}, policies: map[string]string{}}
	server := httptest.NewServer(service)
	t.Cleanup(server.Close)
	r := loadRecipe(t, "Apply a Debezium topic to a REST service", "http://127.0.0.1:8080", server.URL)
	if config, _ := os.ReadFile(filepath.Join(r.Directory, "weir.yaml")); strings.Count(string(config), "\n") > 20 {
		t.Error("the recipe has more than 20 lines")
	}
	r.Env = []string{"CLIENT_SECRET=" + clientSecret}
	process := r.start()

	expected, rowCount, eventCount := map[string]string{}, 0, 0
	e2e.WaitUntil(t, "the fourth token", func() bool {
		id, isDeleted := fmt.Sprint("EU/ ", rowCount), rowCount%3 == 0
		events, finalRow := newChangeEvents(id, isDeleted)
		if !isDeleted {
			expected[id] = finalRow
		}
		r.Kafka.Produce(r.Source, events...)
		rowCount, eventCount = rowCount+1, eventCount+len(events)
		return service.countTokens() >= 4 || process.HasExited()
	})
	r.waitForZeroLag(process)

	deadLetterTopic := deadletter.FormatDefaultTopic(r.Source)
	letterCount := len(r.Kafka.ReadAll(deadLetterTopic))
	service.mu.Lock()
	if !maps.Equal(service.policies, expected) || service.callCount != eventCount || letterCount > 0 {
		t.Errorf("after %d calls and %d dead letters the policies are %v; expected %d calls, no dead letter and %v",
			service.callCount, letterCount, service.policies, eventCount, expected)
	}
	service.mu.Unlock()

	// A 404 completes only a DELETE.
	events, _ := newChangeEvents("unroutable", false)
	r.Kafka.Produce(r.Source, events[0])
	r.waitForZeroLag(process)
	if letterCount := len(r.Kafka.ReadAll(deadLetterTopic)); letterCount != 1 {
		t.Errorf("a PUT with status 404 gave %d dead letters; expected 1", letterCount)
	}
	process.Stop()
	if count := len(process.Logs(clientSecret)) + len(process.Logs("access-token-")); count > 0 {
		t.Errorf("%d log lines contain the client secret or a token", count)
	}
}
