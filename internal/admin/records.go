package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter/letterstore"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/text"
)

const (
	// ScanTimeout limits each request that reads Kafka, including its wait for the previous one.
	ScanTimeout = 30 * time.Second

	pageSize           = 20
	maxShownValueBytes = 64 << 10
)

// Records gives access to a stage's records. Its methods must be safe for concurrent use.
type Records interface {
	// FindRecord locates a record, or returns the name of the other stage that owns its partition.
	FindRecord(position record.Position) (finding scheduler.Finding, owner string, err error)
	// FindKey, CopyValue and ListHeld cover only the records in memory.
	FindKey(key []byte, limit int) []record.Position
	CopyValue(position record.Position) (value []byte, found bool)
	ListHeld(start, limit int) []scheduler.PendingRecord
	// SelectLetters selects the group's dead letters of one of its source topics.
	SelectLetters(topic string) (letterstore.Selection, error)
	GetCluster() *kafka.Cluster
}

// recordHandlers serve the endpoints that find, list and show records.
type recordHandlers struct {
	records Records
	sampler *sampler
	log     *zap.Logger
	// showsValues requires a token. Without one, any local process could read values with the
	// stage's Kafka credentials.
	showsValues bool
	// scanSemaphore admits one request that reads Kafka, which bounds memory, and keeps two
	// replays from fencing each other.
	scanSemaphore chan struct{}
}

func addRecordRoutes(routes *http.ServeMux, sampler *sampler, config Config) {
	h := &recordHandlers{config.Records, sampler, config.getLogger(), config.Token != "", make(chan struct{}, 1)}
	routes.HandleFunc("POST /held", newJSONHandler(h.listHeld))
	routes.HandleFunc("POST /value", newJSONHandler(h.readValue))
	routes.HandleFunc("POST /find", newJSONHandler(h.findRecords))
	routes.HandleFunc("POST /dead-letters", newJSONHandler(h.listLetters))
	routes.HandleFunc("POST /replay", newJSONHandler(h.replayLetter))
	routes.HandleFunc("POST /dismiss", newJSONHandler(h.dismissLetter))
}

// A statusError is an error with an HTTP status other than 409.
type statusError struct {
	error
	code int
}

// newJSONHandler decodes a Request, and calls serve within ScanTimeout.
func newJSONHandler[Request, Response any](serve func(*http.Request, Request) (Response, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := decodeRequest(w, r, maxBodyBytes, &request); err != nil {
			http.Error(w, "invalid JSON request: "+text.Sanitize(err.Error(), maxErrorLength), http.StatusBadRequest)
			return
		}
		controller, deadline := http.NewResponseController(w), time.Now().Add(ScanTimeout+clientTimeout)
		_, _ = controller.SetReadDeadline(deadline), controller.SetWriteDeadline(deadline) // They fail only on a closed connection.
		ctx, cancel := context.WithTimeout(r.Context(), ScanTimeout)
		defer cancel()
		response, err := serve(r.WithContext(ctx), request)
		if err == nil {
			writeJSON(w, response)
			return
		}
		code := http.StatusConflict
		if statusErr, ok := errors.AsType[statusError](err); ok {
			code = statusErr.code
		} else if ctx.Err() != nil {
			err = fmt.Errorf("the request exceeded its timeout of %v: %w", ScanTimeout, err)
		}
		http.Error(w, text.Sanitize(err.Error(), 2*maxErrorLength), code)
	}
}

// runScan calls scan once no other request is reading Kafka.
func (h *recordHandlers) runScan(ctx context.Context, scan func() error) error {
	select {
	case h.scanSemaphore <- struct{}{}:
		defer func() { <-h.scanSemaphore }()
		return scan()
	case <-ctx.Done():
		return errors.New("another request is still reading Kafka")
	}
}

func parsePosition(position string) (record.Position, error) {
	parsed, err := record.ParsePosition(position)
	if err != nil {
		return parsed, statusError{err, http.StatusBadRequest}
	}
	return parsed, nil
}

type heldRequest struct {
	Start uint32 `json:"start"`
}

func (h *recordHandlers) listHeld(_ *http.Request, request heldRequest) ([]*status.RecordReport, error) {
	return status.ListRecordReports(h.records.ListHeld(int(request.Start), pageSize), time.Now()), nil
}

type recordRequest struct {
	Record string `json:"record"`
}

type valueResponse struct {
	Text  *string `json:"text"` // Text is escaped and truncated, and is nil for a tombstone.
	Bytes int     `json:"bytes"`
}

// readValue returns the value of an unfinished record in memory, or of a dead letter.
func (h *recordHandlers) readValue(r *http.Request, request recordRequest) (response valueResponse, err error) {
	if !h.showsValues {
		return response, statusError{errors.New("record values are shown only if the stage has --admin-token-file"), http.StatusForbidden}
	}
	position, err := parsePosition(request.Record)
	if err != nil {
		return response, err
	}
	value, found := h.records.CopyValue(position)
	if !found {
		err = h.visitLetters(r.Context(), position.Topic, letterstore.ListOptions{Selection: letterstore.Selection{Record: []record.Position{position}, Limit: 1}},
			func(entry letterstore.Entry) { value, found = entry.Record.Value, true })
	}
	if err != nil {
		return response, err
	} else if !found {
		return response, fmt.Errorf("record %s is neither in this stage's memory nor a dead letter", position)
	}
	h.log.Info("value requested", zap.Stringer("record", position), zap.String("by", r.RemoteAddr))
	if response.Bytes = len(value); value != nil {
		response.Text = new(text.Sanitize(value, maxShownValueBytes))
	}
	return response, nil
}
