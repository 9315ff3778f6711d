package main

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

//go:embed web
var webFiles embed.FS

// confirmationTimeout is how long a request waits for Kafka's acknowledgement.
const confirmationTimeout = 5 * time.Second

// A queryFunc computes a response from one tally. It is called with view.mu held.
type queryFunc func(*tally, *http.Request) (any, error)

func (v *view) newRouter() http.Handler {
	page, _ := fs.Sub(webFiles, "web")
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.HandleFunc("POST /posts", v.handlePost)
	for kind, t := range v.tallies {
		mux.Handle("GET /"+kind+"/counts", v.newQueryHandler(t, func(t *tally, _ *http.Request) (any, error) { return t.all, nil }))
		mux.Handle("GET /"+kind+"/windows", v.newQueryHandler(t, queryWindows))
		mux.Handle("GET /"+kind+"/regions", v.newQueryHandler(t, func(t *tally, _ *http.Request) (any, error) { return t.byRegion, nil }))
		mux.Handle("GET /"+kind+"/counts/{item}", v.newQueryHandler(t, queryItemCount))
		mux.Handle("GET /"+kind+"/top", v.newQueryHandler(t, queryTopItems))
		mux.Handle("GET /"+kind+"/events", v.newEventHandler(t))
	}
	return http.NewCrossOriginProtection().Handler(mux)
}

func queryItemCount(t *tally, r *http.Request) (any, error) {
	item, ok := normalizeEmoji(r.PathValue("item"))
	if !ok {
		item, _ = normalizeWord(r.PathValue("item"))
	}
	return entry{item, t.all[item]}, nil
}

func queryWindows(t *tally, _ *http.Request) (any, error) {
	windows := groupedCounts{}
	for _, start := range t.listWindowStarts() {
		windows[start] = t.byWindow[start]
	}
	return windows, nil
}

func queryTopItems(t *tally, r *http.Request) (any, error) {
	n, err := strconv.Atoi(cmp.Or(r.URL.Query().Get("n"), "10"))
	if err != nil || n < 1 {
		return nil, errors.New("n must be a positive integer")
	}
	return t.all.topItems(n), nil
}

// querySummary returns the data that the page displays.
func querySummary(t *tally, _ *http.Request) (any, error) {
	type group struct {
		Name  string  `json:"name"`
		Total int     `json:"total"`
		Top   []entry `json:"top"`
	}
	windows, regions := []group{}, []group{}
	for _, start := range t.listWindowStarts() {
		windows = append(windows, group{start, t.byWindow[start].total(), t.byWindow[start].topItems(1)})
	}
	for _, name := range slices.Sorted(maps.Keys(t.byRegion)) {
		regions = append(regions, group{name, t.byRegion[name].total(), t.byRegion[name].topItems(3)})
	}
	return map[string]any{"total": t.all.total(), "top": t.all.topItems(12), "windows": windows, "regions": regions}, nil
}

// runQuery returns the encoded result, so that the caller writes to a possibly slow
// client without holding v.mu.
func (v *view) runQuery(t *tally, q queryFunc, r *http.Request) ([]byte, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	result, err := q(t, r)
	if err != nil {
		return nil, err
	}
	return json.Marshal(result)
}

func (v *view) newQueryHandler(t *tally, q queryFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := v.runQuery(t, q, r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(append(body, '\n'))
	}
}

// newEventHandler returns a handler that sends a server-sent event when the summary
// changes. A slow client skips intermediate states.
func (v *view) newEventHandler(t *tally) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		var sent []byte
		for ticks := time.Tick(250 * time.Millisecond); r.Context().Err() == nil; <-ticks {
			if body, err := v.runQuery(t, querySummary, r); err == nil && !bytes.Equal(body, sent) {
				sent = body
				fmt.Fprintf(w, "data: %s\n\n", body)
				_ = http.NewResponseController(w).Flush() // A connection error cancels the request context.
			}
		}
	}
}

func (v *view) handlePost(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 16<<10)
	err := r.ParseForm()
	field := func(name string) string {
		return strings.TrimSpace(strings.ToValidUTF8(r.PostForm.Get(name), "\ufffd"))
	}
	p, region := post{field("user"), field("text"), time.Now()}, field("region")
	if len(region) > maxNameBytes {
		err = fmt.Errorf("region is limited to %d bytes", maxNameBytes)
	}
	if err = cmp.Or(err, p.validate()); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	records := []*kgo.Record{v.kafka.newPostRecord(p)}
	if region != "" {
		records = append(records, v.kafka.newRegionRecord(p.User, region))
	}
	// ProduceSync would block for a whole outage, because a record that was sent cannot be canceled.
	results := make(chan error, len(records))
	for _, record := range records {
		v.kafka.TryProduce(context.Background(), record, func(_ *kgo.Record, err error) { results <- err })
	}
	timeout := time.After(confirmationTimeout)
	for range records {
		select {
		case err := <-results:
			if err != nil {
				http.Error(w, "Kafka did not accept the post: "+err.Error(), http.StatusServiceUnavailable)
				return
			}
		case <-timeout:
			http.Error(w, "Kafka has not confirmed the post. The view keeps retrying, so do not send it again.", http.StatusGatewayTimeout)
			return
		}
	}
	w.WriteHeader(http.StatusAccepted)
}
