package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/text"
)

const (
	// MaxValueBytes is the largest RetryRequest.Value.
	MaxValueBytes = 8 << 20
	// MaxWait is the longest Selection.WaitSeconds.
	MaxWait = time.Hour

	// defaultWait is below the 10 s timeout of the dashboard and of the commands.
	defaultWait    = 8 * time.Second
	maxErrorLength = 500
)

// A Selection names the records of a skip or a retry: either Record or All.
type Selection struct {
	Record string `json:"record,omitempty"` // Record has the form TOPIC:PARTITION:OFFSET.
	All    bool   `json:"all,omitempty"`    // All selects every held record.
	// WaitSeconds is how long the response waits for the records' results. 0 means defaultWait.
	WaitSeconds float64 `json:"wait_seconds,omitempty"`
}

// A SkipRequest is the body of POST /skip.
type SkipRequest struct {
	Selection
	WholeKey bool `json:"whole_key"`
}

// A RetryRequest is the body of POST /retry.
type RetryRequest struct {
	Selection
	// Value is the corrected value, in base64. Nil keeps the record's value.
	Value          []byte              `json:"value_base64"`
	IdempotencyKey scheduler.KeyChoice `json:"idempotency_key"`
}

// Results count the selected records by what has happened to them. See scheduler.Progress.
type Results struct {
	Done         int    `json:"done"`
	DeadLettered int    `json:"dead_lettered"`
	Held         int    `json:"held"`
	Lost         int    `json:"lost"`
	Pending      int    `json:"pending"`
	Error        string `json:"error"` // Error is the error of the first held record, or else of a refused dead letter.
	// OtherPartitions counts the group's partitions that this stage does not own.
	OtherPartitions int `json:"other_partitions"`
}

func (r Results) countRecords() int { return r.Done + r.DeadLettered + r.Held + r.Lost + r.Pending }

// A SkipResponse holds the number of records marked for dead-lettering, and their results.
type SkipResponse struct {
	Skipped int `json:"skipped"`
	Results
}

// A RetryResponse holds the number of records retried, and their results.
type RetryResponse struct {
	Retried int `json:"retried"`
	Results
}

// parsePosition validates s. The position is nil for All.
func (s Selection) parsePosition() (*record.Position, error) {
	switch {
	case s.WaitSeconds < 0 || s.WaitSeconds > MaxWait.Seconds():
		return nil, fmt.Errorf("wait_seconds must be from 0 to %g, not %g", MaxWait.Seconds(), s.WaitSeconds)
	case s.All && s.Record != "":
		return nil, errors.New("set either record or all, not both")
	case s.All:
		return nil, nil
	}
	position, err := record.ParsePosition(s.Record)
	return &position, err
}

func (a actionHandlers) serveSkip(w http.ResponseWriter, r *http.Request) {
	var request SkipRequest
	switch err := decodeRequest(w, r, maxBodyBytes, &request); {
	case err != nil:
		http.Error(w, `send JSON such as {"record": "orders:3:1042", "whole_key": false}`, http.StatusBadRequest)
	case request.All && request.WholeKey:
		http.Error(w, "whole_key requires record, not all", http.StatusBadRequest)
	default:
		results, ok := a.runOperation(w, r, "skip", request.Selection, func(ctx context.Context, position *record.Position) (scheduler.Progress, error) {
			return a.sampler.stage.Skip(ctx, position, request.WholeKey)
		}, zap.Bool("whole_key", request.WholeKey))
		if ok {
			writeJSON(w, SkipResponse{results.countRecords(), results})
		}
	}
}

func (a actionHandlers) serveRetry(w http.ResponseWriter, r *http.Request) {
	var request RetryRequest
	switch err := decodeRequest(w, r, MaxValueBytes*4/3+maxBodyBytes, &request); {
	case errors.As(err, new(*http.MaxBytesError)) || len(request.Value) > MaxValueBytes:
		http.Error(w, fmt.Sprintf("the value exceeds the limit of %d bytes", MaxValueBytes), http.StatusRequestEntityTooLarge)
	case err != nil:
		http.Error(w, `send JSON such as {"record": "orders:3:1042", "value_base64": "e30="}`, http.StatusBadRequest)
	case request.All && request.Value != nil:
		http.Error(w, "value_base64 requires record, not all", http.StatusBadRequest)
	case !request.IdempotencyKey.IsValid():
		http.Error(w, `idempotency_key must be "keep", "new" or absent`, http.StatusBadRequest)
	default:
		results, ok := a.runOperation(w, r, "retry", request.Selection, func(ctx context.Context, position *record.Position) (scheduler.Progress, error) {
			return a.sampler.stage.Retry(ctx, position, scheduler.RetryOptions{Value: request.Value, IdempotencyKey: request.IdempotencyKey})
		}, zap.Bool("corrected", request.Value != nil), zap.String("idempotency_key", string(request.IdempotencyKey)))
		if ok {
			writeJSON(w, RetryResponse{results.countRecords(), results})
		}
	}
}

func decodeRequest(w http.ResponseWriter, r *http.Request, maxBytes int64, request any) error {
	decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBytes))
	decoder.DisallowUnknownFields()
	return decoder.Decode(request)
}

// runOperation calls run with the timeout of selection, and logs its results with fields.
// Unless ok is true, it has written an error to w.
func (a actionHandlers) runOperation(w http.ResponseWriter, r *http.Request, name string, selection Selection,
	run func(context.Context, *record.Position) (scheduler.Progress, error), fields ...zap.Field,
) (results Results, ok bool) {
	position, err := selection.parsePosition()
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return results, false
	}
	wait := defaultWait
	if selection.WaitSeconds > 0 {
		wait = time.Duration(selection.WaitSeconds * float64(time.Second))
	}
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(wait + clientTimeout)) // SetWriteDeadline fails only on a closed connection.
	ctx, cancel := context.WithTimeout(r.Context(), wait)
	defer cancel()
	progress, err := run(ctx, position)
	if err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return results, false
	}
	sample := a.sampler.getLatestSample()
	results = Results{
		Done: progress.DoneCount, DeadLettered: progress.DeadLetterCount, Held: progress.HeldCount, Lost: progress.LostCount,
		Pending: progress.PendingCount + progress.DeferredCount, Error: text.Sanitize(cmp.Or(progress.HeldError, progress.Refusal), maxErrorLength),
		OtherPartitions: max(sample.GroupPartitions-len(sample.Partitions), 0),
	}
	a.log.Info(name+" requested", append(fields, zap.String("record", selection.Record), zap.Bool("all", selection.All),
		zap.Int("count", results.countRecords()), zap.Int("done", results.Done), zap.Int("dead_lettered", results.DeadLettered), zap.String("by", r.RemoteAddr))...)
	return results, true
}
