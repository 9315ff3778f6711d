package main

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"time"
)

//go:embed web
var webFiles embed.FS

func (s *shop) newRouter() http.Handler {
	page, _ := fs.Sub(webFiles, "web")
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.HandleFunc("GET /events", s.streamEvents)
	mux.HandleFunc("POST /orders", s.handleOrder)
	mux.Handle("POST /baristas", action(func(*http.Request) error { return s.hireBarista() }))
	mux.Handle("POST /baristas/{name}/dismiss", s.newBaristaAction(dismissBarista))
	mux.Handle("POST /baristas/{name}/trip", s.newBaristaAction(tripBarista))
	for path, apply := range map[string]func(){
		"/pause":       s.stage.Pause,
		"/resume":      s.stage.Resume,
		"/rush/start":  func() { s.updateBoard(func(b *board) { b.Rush = true }) },
		"/rush/stop":   func() { s.updateBoard(func(b *board) { b.Rush = false }) },
		"/table/leave": func() { s.updateBoard(func(b *board) { b.LeaveTable = true }) },
		"/table/clear": func() { s.updateBoard(func(b *board) { b.LeaveTable = false }) },
	} {
		mux.Handle("POST "+path, action(func(*http.Request) error { apply(); return nil }))
	}
	return http.NewCrossOriginProtection().Handler(mux)
}

// An action is an HTTP handler that responds with 204, or with the status of its error.
type action func(*http.Request) error

func (a action) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := a(r); err != nil {
		writeError(w, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

func writeError(w http.ResponseWriter, err error) {
	r := httpError{http.StatusBadRequest, err.Error()}
	if errors.As(err, &r) && r.status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "2")
	}
	http.Error(w, r.message, r.status)
}

func (s *shop) handleOrder(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 4<<10)
	if err := r.ParseForm(); err != nil {
		writeError(w, err)
		return
	}
	o, err := s.placeOrder(r.PostForm.Get("customer"), r.PostForm.Get("drink"))
	if err != nil {
		writeError(w, err)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusAccepted)
	_ = json.NewEncoder(w).Encode(o)
}

// streamEvents sends a server-sent event when the board changes. A slow client skips
// intermediate states.
func (s *shop) streamEvents(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	var sent []byte
	for ticks := time.Tick(100 * time.Millisecond); r.Context().Err() == nil; <-ticks {
		if snapshot := s.encodeSnapshot(); !bytes.Equal(snapshot, sent) {
			sent = snapshot
			fmt.Fprintf(w, "data: %s\n\n", snapshot)
			_ = http.NewResponseController(w).Flush() // A connection error cancels the request context.
		}
	}
}

func (s *shop) encodeSnapshot() (snapshot []byte) {
	status := s.stage.Status()
	s.updateBoard(func(b *board) {
		snapshot, _ = json.Marshal(map[string]any{ // json.Marshal cannot fail for these types.
			"board": b, "backlog": b.countBacklog(status.Lag), "maxBacklog": maxBacklog, "tableSize": tableSize,
			"state": status.State, "reason": status.Reason, "paused": status.Paused,
		})
	})
	return snapshot
}
