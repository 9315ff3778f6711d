package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/metrics"
	"github.com/weirbridge/weir/internal/status"
)

const (
	maxEventStreams = 32
	frameInterval   = 500 * time.Millisecond
)

// A sampler takes snapshots of the stage for all clients. mu is never held while writing to
// a client, so a slow client blocks no other.
type sampler struct {
	stage           Stage
	onSample        func(status.State, status.Alerts) // onSample may be nil.
	streamSemaphore chan struct{}                     // streamSemaphore holds one token for each open event stream.

	mu             sync.Mutex
	monitor        *status.Monitor
	snapshot       status.Snapshot
	joined         bool
	frame          []byte
	frameSampledAt time.Time
}

func newSampler(stage Stage, log *zap.Logger) *sampler {
	s := &sampler{stage: stage, monitor: status.NewMonitor(log), streamSemaphore: make(chan struct{}, maxEventStreams)}
	s.takeSample()
	return s
}

func (s *sampler) run(ctx context.Context) {
	ticker := time.NewTicker(status.Interval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			s.takeSample()
		}
	}
}

func (s *sampler) takeSample() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.snapshot = s.stage.Snapshot()
	s.joined = s.joined || !s.snapshot.Rebalancing
	s.monitor.Observe(s.snapshot)
	if s.onSample != nil {
		s.onSample(s.monitor.GetState(), s.monitor.GetAlerts())
	}
}

// getLatestSample returns the cached sample. Scrapes are unauthenticated, so they must not
// trigger a snapshot of the stage.
func (s *sampler) getLatestSample() *metrics.StageSample {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &metrics.StageSample{Snapshot: s.snapshot, Report: s.monitor.Report()}
}

// checkReady ignores stalls, because an unready stage would be unreachable for the workers
// that it needs to recover.
func (s *sampler) checkReady() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.snapshot.Stopping:
		return errors.New("the stage is stopping")
	case !s.joined:
		return errors.New("the stage has not joined its consumer group yet")
	}
	return nil
}

func (s *sampler) serveStatus(out http.ResponseWriter, _ *http.Request) {
	s.takeSample()
	writeJSON(out, s.getLatestSample().Report)
}

func writeJSON(w http.ResponseWriter, body any) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body)
}

// serveFrame returns one frame of serveEvents, with the charts' history if the query has "history".
// The dashboard polls it, because a browser opens only six connections to an HTTP/1.1 server, and
// each tab's event stream would occupy one.
func (s *sampler) serveFrame(out http.ResponseWriter, r *http.Request) {
	getFrame := s.getSharedFrame
	if r.URL.Query().Has("history") {
		getFrame = s.encodeFirstFrame
	}
	out.Header().Set("Content-Type", "application/json")
	_, _ = out.Write(getFrame())
}

// serveEvents sends the charts' history, and then a frame every frameInterval.
func (s *sampler) serveEvents(out http.ResponseWriter, r *http.Request) {
	select {
	case s.streamSemaphore <- struct{}{}:
		defer func() { <-s.streamSemaphore }()
	default:
		http.Error(out, fmt.Sprintf("the limit of %d event streams is reached", maxEventStreams), http.StatusServiceUnavailable)
		return
	}
	out.Header().Set("Content-Type", "text/event-stream")
	out.Header().Set("X-Accel-Buffering", "no") // This header disables response buffering in nginx.
	if r.Method == http.MethodHead {
		return // The body of a HEAD response is discarded, so the loop would block the connection's next request.
	}
	controller := http.NewResponseController(out)
	ticker := time.NewTicker(frameInterval)
	defer ticker.Stop()
	for frame := s.encodeFirstFrame(); ; frame = s.getSharedFrame() {
		_ = controller.SetWriteDeadline(time.Now().Add(clientTimeout))
		if _, err := fmt.Fprintf(out, "data: %s\n\n", frame); err != nil || controller.Flush() != nil {
			return
		}
		select {
		case <-r.Context().Done():
			return
		case <-ticker.C:
		}
	}
}

func (s *sampler) encodeFirstFrame() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.encodeFrame(time.Time{})
}

// getSharedFrame returns the frame for the latest sample, which is encoded once for all
// streams.
func (s *sampler) getSharedFrame() []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := s.snapshot.At; !at.Equal(s.frameSampledAt) {
		// Include the points of the last clientTimeout, in case a slow client missed
		// frames.
		s.frame, s.frameSampledAt = s.encodeFrame(at.Add(-clientTimeout)), at
	}
	return s.frame
}

func (s *sampler) encodeFrame(pointsAfter time.Time) []byte {
	data, _ := json.Marshal(struct { // json.Marshal cannot fail, because all numbers are finite.
		Status *status.Report `json:"status"`
		Points []status.Point `json:"points"`
	}{s.monitor.Report(), s.monitor.Points(pointsAfter)})
	return data
}
