package main

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/weirbridge/weir/test/bench/work"
)

// A response describes how the service fails a call. The zero value is a success.
type response struct {
	status int
	hangs  bool // If hangs is set, the call blocks until the client disconnects.
}

// A backlogCall is a call for a record of a failureScenario's backlog.
type backlogCall struct {
	index      int
	start, end time.Time // end is zero while the call runs.
	succeeded  bool
}

// A failureService is the HTTP service of one run of a failureScenario. It logs the calls, because
// a failed call leaves no result in the sink.
type failureService struct {
	scenario failureScenario
	// The backlog is recordCount records, from the source's offset firstOffset.
	firstOffset, recordCount int
	// recovered is closed after the measurement. Every call then succeeds at once.
	recovered chan struct{}

	mu    sync.Mutex
	calls []backlogCall
}

func (s *failureService) getResponse(index int) response {
	if s.scenario.getResponse == nil {
		return response{}
	}
	return s.scenario.getResponse(index, s.recordCount)
}

func (s *failureService) isValid(index int) bool {
	return index < 0 || s.getResponse(index) == response{}
}

func (s *failureService) isHotKey(index int) bool {
	return index >= 0 && s.scenario.isHotKey != nil && s.scenario.isHotKey(index, s.recordCount)
}

func (s *failureService) isMeasured(index int) bool { return s.isValid(index) && !s.isHotKey(index) }

func (s *failureService) listCalls() []backlogCall {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.calls)
}

func (s *failureService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	value, _ := io.ReadAll(r.Body) // ParseStamp or the sink audit detects a truncated value.
	stamp, err := work.ParseStamp(value)
	var reply response
	select {
	case <-s.recovered:
	default:
		if index := stamp.Offset - s.firstOffset; err == nil && index >= 0 {
			reply, err = s.handleBacklogCall(r, index, value)
		} else {
			err = work.Handle(value)
		}
	}
	switch {
	case err != nil:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	case reply.hangs:
		w.WriteHeader(http.StatusGatewayTimeout)
	case reply.status != 0:
		http.Error(w, http.StatusText(reply.status), reply.status)
	default:
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = w.Write(value)
	}
}

func (s *failureService) handleBacklogCall(r *http.Request, index int, value []byte) (reply response, err error) {
	reply = s.getResponse(index)
	s.mu.Lock()
	callIndex := len(s.calls)
	s.calls = append(s.calls, backlogCall{index: index, start: time.Now()})
	s.mu.Unlock()

	if reply.hangs {
		select {
		case <-r.Context().Done():
		case <-s.recovered:
		}
	} else {
		err = work.Handle(value)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[callIndex].end, s.calls[callIndex].succeeded = time.Now(), err == nil && reply == response{}
	return reply, err
}
