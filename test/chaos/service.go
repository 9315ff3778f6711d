package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/weirbridge/weir/internal/testutil/audit"
)

const resultPrefix = "handled "

// A service is the legacy HTTP service. It checks call order, concurrency and commits.
type service struct {
	*environment
	records workload
	address string

	mu             sync.Mutex
	outageStatus   int           // If outageStatus is nonzero, it is the HTTP status of every response.
	release        chan struct{} // If release is not nil, calls block until it is closed.
	blockedCalls   []blockedCall
	called         []bool
	completed      []bool // completed[id] is true once the record has had a result or a rejection.
	callCount      int
	duplicateCount int
	completedAt    time.Time

	unavailableKeys map[int]bool
	incident        *incident // incident is the active incident, or nil.
	// incidentsByRecord holds the incident to which a record's dead letter would be attributed.
	incidentsByRecord map[int]*incident
	// pendingViolations holds, by record, a violation that is reported unless the record has a dead
	// letter.
	pendingViolations map[int]error

	uncommitted map[int32][]sourceRecord // uncommitted holds, by partition, the records that no commit has marked as finished.
	cursorUsage cursorUsage
}

type blockedCall struct {
	worker string
	ctx    context.Context
}

func (env *environment) newService(records workload) (*service, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	s := &service{
		environment: env, records: records, address: listener.Addr().String(),
		unavailableKeys: map[int]bool{}, incidentsByRecord: map[int]*incident{}, pendingViolations: map[int]error{}, uncommitted: map[int32][]sourceRecord{},
		called: make([]bool, len(records)), completed: make([]bool, len(records)),
	}
	server := &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	context.AfterFunc(env.ctx, func() { _ = server.Close() })
	env.tasks.Go(func() { env.cancelOnError(server.Serve(listener)) })
	env.tasks.Go(s.watchCommits)
	return s, nil
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // The worker was killed while sending the request.
	}
	id, isValid := s.records.parse(string(body))
	// An idempotency key is group:topic id:partition:offset.
	key := strings.Split(r.Header.Get("Idempotency-Key"), ":")
	if !isValid || len(key) != 4 {
		s.cancel(fmt.Errorf("the service received an invalid body %q or Idempotency-Key %q", body, key))
		return
	}

	if release := s.beginCall(id, blockedCall{r.URL.Path, r.Context()}); release != nil {
		<-release
	} else if id%slowCallInterval == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	status := s.completeCall(id)
	w.WriteHeader(status)
	if status == http.StatusOK {
		_, _ = io.WriteString(w, resultPrefix+string(body))
	} else {
		_, _ = io.WriteString(w, http.StatusText(status))
	}
}

func (s *service) beginCall(id int, call blockedCall) (release chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if previous := s.records[id].previousIndex; previous >= 0 && !s.completed[previous] {
		s.requireDeadLetter(int(previous), audit.NewViolation(audit.CallOrder, "record %d was called before record %d, which has the same key, was completed", id, previous))
	}
	if s.release != nil {
		s.blockedCalls = append(s.blockedCalls, call)
	}
	return s.release
}

// requireDeadLetter handles a record that Weir has treated as finished, although no call completed
// it. That is a violation, unless an incident failed the record and it has a dead letter by the end
// of the run. s.mu must be held.
func (s *service) requireDeadLetter(id int, violation error) {
	if s.incidentsByRecord[id] == nil {
		s.cancel(violation)
	} else if s.pendingViolations[id] == nil {
		s.pendingViolations[id] = violation
	}
}

func (s *service) completeCall(id int) (status int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, key := !s.called[id], int(s.records[id].key)
	s.called[id] = true
	s.callCount++
	switch {
	case s.outageStatus != 0:
		return s.outageStatus
	case s.unavailableKeys[key]:
		return http.StatusServiceUnavailable
	case s.incident != nil && s.incident.isFailing(key, s.incident.target):
		// Random failures can be the last attempts of a record that an earlier incident failed.
		if s.incidentsByRecord[id] == nil || s.incident.deadLetterLimit > 0 {
			s.incidentsByRecord[id] = s.incident
		}
		return s.incident.status
	case first && id%failureInterval == 0:
		return http.StatusInternalServerError
	case s.completed[id] && !isRejected(id): // The stage may hold a rejected record, and run it again.
		s.duplicateCount++
	}
	s.completed[id], s.completedAt = true, time.Now()
	if isRejected(id) {
		return http.StatusUnprocessableEntity
	}
	return http.StatusOK
}

func (s *service) withLock(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *service) hasRecentTraffic() (isRecent bool) {
	s.withLock(func() { isRecent = time.Since(s.completedAt) < 100*time.Millisecond })
	return isRecent
}

func (s *service) failCalls(status int, duration time.Duration) {
	s.withLock(func() { s.outageStatus = status })
	s.sleep(duration)
	s.withLock(func() { s.outageStatus = 0 })
}

// blockKey responds with 503 to the calls for key, for duration.
func (s *service) blockKey(key int, duration time.Duration) {
	s.withLock(func() { s.unavailableKeys[key] = true })
	s.sleep(duration)
	s.withLock(func() { delete(s.unavailableKeys, key) })
}

// blockCalls blocks all calls for duration, which fills every slot, and then checks each worker's
// concurrency. Abandoned calls are excluded, after 500 ms for their disconnects to arrive.
func (s *service) blockCalls(duration time.Duration) {
	release := make(chan struct{})
	defer close(release)
	var blockedCalls []blockedCall
	s.withLock(func() { s.release = release })
	s.sleep(duration)
	s.withLock(func() { blockedCalls = s.blockedCalls })
	s.sleep(500 * time.Millisecond)
	s.withLock(func() { s.release, s.blockedCalls = nil, nil })

	running := map[string]int{}
	for _, call := range blockedCalls {
		if call.ctx.Err() != nil {
			continue
		}
		if running[call.worker]++; running[call.worker] > concurrency {
			s.reportViolation(audit.ConcurrencyLimit, "%s ran more than %d concurrent calls", call.worker[1:], concurrency)
		}
	}
}
