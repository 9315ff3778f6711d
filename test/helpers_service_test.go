package test

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
)

func matchValues(values ...string) func(audit.Call) bool {
	return func(c audit.Call) bool { return slices.Contains(values, string(c.Value)) }
}

func matchOffsets(offsets ...int64) func(audit.Call) bool {
	return func(c audit.Call) bool { return slices.Contains(offsets, c.Position.Offset) }
}

// handleWithTransientErrors fails the first attempt of every eleventh record, and delays other calls
// by up to 30 ms.
func handleWithTransientErrors(ctx context.Context, call audit.Call) audit.Reply {
	if call.Position.Offset%11 == 5 && call.Header.Get("Weir-Attempt") == "1" {
		return audit.Reply{Status: http.StatusInternalServerError, Body: []byte("transient error")}
	}
	return audit.Delay(time.Duration(call.Position.Offset%4)*10*time.Millisecond)(ctx, call)
}

// A queueingService runs up to its capacity of calls concurrently, and queues the rest.
type queueingService struct {
	callTime time.Duration
	mu       sync.Mutex
	freeAt   []time.Time // freeAt holds the time at which each unit of capacity becomes free.
}

func (s *queueingService) setCapacity(capacity int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.freeAt = append(s.freeAt, make([]time.Time, capacity)...)[:capacity]
}

func (s *queueingService) handle(ctx context.Context, call audit.Call) audit.Reply {
	s.mu.Lock()
	slices.SortFunc(s.freeAt, time.Time.Compare)
	waitTime := max(time.Until(s.freeAt[0]), 0) + s.callTime
	s.freeAt[0] = time.Now().Add(waitTime)
	s.mu.Unlock()
	return audit.Delay(waitTime)(ctx, call)
}

func newQueueingService(capacity int, callTime time.Duration) *queueingService {
	return &queueingService{callTime: callTime, freeAt: make([]time.Time, capacity)}
}

// listHandledOffsets returns the sorted offsets of the service's calls from firstCallIndex on.
func listHandledOffsets(p *e2e.Pipeline, firstCallIndex int) (offsets []int64) {
	for _, call := range p.Service.Calls()[firstCallIndex:] {
		offsets = append(offsets, call.Position.Offset)
	}
	slices.Sort(offsets)
	return offsets
}

// blockCalls makes the service block every new call until release is closed.
func blockCalls(p *e2e.Pipeline) (release chan struct{}) {
	release = make(chan struct{})
	p.Service.SetHandler(audit.BlockUntil(release))
	return release
}
