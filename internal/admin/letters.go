package admin

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/kafka/deadletter/letterstore"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/text"
)

// These constants limit the offsets that one request reads. See letterstore.Selection.
const (
	maxScannedLetters       = 100_000
	maxScannedSourceRecords = 1_000_000
)

// completeSelection restricts selection, which holds filters, to the group's dead letters of topic.
func (h *recordHandlers) completeSelection(selection *letterstore.Selection, topic string) error {
	base, err := h.records.SelectLetters(topic)
	selection.Topic, selection.DLT, selection.Group = base.Topic, base.DLT, base.Group
	selection.MaxLetters, selection.MaxSourceRecords = maxScannedLetters, maxScannedSourceRecords
	return err
}

// visitLetters treats a missing dead-letter topic as empty, because the stage creates it on demand.
func (h *recordHandlers) visitLetters(ctx context.Context, topic string, options letterstore.ListOptions, visit func(letterstore.Entry)) error {
	options.SkipSourceScan = true
	if err := h.completeSelection(&options.Selection, topic); err != nil {
		return err
	}
	err := h.runScan(ctx, func() error {
		return options.List(ctx, h.records.GetCluster(), h.log, func(entry letterstore.Entry) error {
			visit(entry)
			return nil
		})
	})
	if errors.Is(err, letterstore.ErrMissingTopic) {
		return nil
	}
	return err
}

type lettersRequest struct {
	Topic   string `json:"topic"`
	Pending bool   `json:"pending"`
	Start   uint32 `json:"start"`
}

type lettersResponse struct {
	Total   int            `json:"total"`
	Letters []letterReport `json:"letters"` // Letters is one page, newest first.
}

type letterReport struct {
	Record         string  `json:"record"`
	Key            *string `json:"key"`
	At             int64   `json:"at"` // At is in Unix milliseconds.
	State          string  `json:"state"`
	Cause          string  `json:"cause"`
	Error          string  `json:"error"`
	OutcomeUnknown bool    `json:"outcome_unknown"`

	position record.Position
}

func newLetterReport(e letterstore.Entry) letterReport {
	return letterReport{
		Record: e.Origin.String(), Key: status.FormatKey(e.Key), At: e.Record.Timestamp.UnixMilli(), State: e.GetState(),
		Cause: text.Sanitize(e.Cause.Class, maxErrorLength), Error: text.Sanitize(e.Cause.Message, maxErrorLength),
		OutcomeUnknown: e.Cause.IdempotencyKey != "", position: e.Origin.Position,
	}
}

// selectNewestLetters sorts letters, newest first, and returns at most count of them.
func selectNewestLetters(letters []letterReport, count int) []letterReport {
	slices.SortFunc(letters, func(a, b letterReport) int {
		return cmp.Or(cmp.Compare(b.At, a.At), comparePositions(b.position, a.position))
	})
	return letters[:min(count, len(letters))]
}

// listNewestLetters returns the newest count dead letters, and the number of all that match.
func (h *recordHandlers) listNewestLetters(ctx context.Context, topic string, options letterstore.ListOptions, count int) (letters []letterReport, total int, err error) {
	err = h.visitLetters(ctx, topic, options, func(entry letterstore.Entry) {
		total++
		if letters = append(letters, newLetterReport(entry)); len(letters) > 2*count {
			letters = selectNewestLetters(letters, count)
		}
	})
	return selectNewestLetters(letters, count), total, err
}

func (h *recordHandlers) listLetters(r *http.Request, request lettersRequest) (lettersResponse, error) {
	start := int(min(request.Start, maxScannedLetters))
	letters, total, err := h.listNewestLetters(r.Context(), request.Topic, letterstore.ListOptions{Pending: request.Pending}, start+pageSize)
	return lettersResponse{total, append([]letterReport{}, letters[min(start, len(letters)):]...)}, err
}

type replayRequest struct {
	Record string `json:"record"`
	// AllowSuperseded is `--superseded replay`.
	AllowSuperseded bool `json:"allow_superseded"`
}

func (h *recordHandlers) replayLetter(r *http.Request, request replayRequest) (letterstore.Result, error) {
	options := letterstore.ReplayOptions{Superseded: "auto"}
	if request.AllowSuperseded {
		options.Superseded = "replay"
	}
	return h.resolveLetter(r, "replay", request.Record, &options.Selection, func() (letterstore.Result, error) {
		return options.Replay(r.Context(), h.records.GetCluster(), h.log, nil)
	})
}

func (h *recordHandlers) dismissLetter(r *http.Request, request recordRequest) (letterstore.Result, error) {
	var options letterstore.DismissOptions
	return h.resolveLetter(r, "dismiss", request.Record, &options.Selection, func() (letterstore.Result, error) {
		return options.Dismiss(r.Context(), h.records.GetCluster(), h.log, nil)
	})
}

// resolveLetter sets selection to one record's dead letter, calls resolve, and logs its result.
func (h *recordHandlers) resolveLetter(r *http.Request, name, position string, selection *letterstore.Selection,
	resolve func() (letterstore.Result, error),
) (result letterstore.Result, err error) {
	parsed, err := parsePosition(position)
	if err != nil {
		return result, err
	}
	selection.Record = []record.Position{parsed}
	if err := h.completeSelection(selection, parsed.Topic); err != nil {
		return result, err
	}
	err = h.runScan(r.Context(), func() (err error) {
		result, err = resolve()
		return err
	})
	h.log.Info(name+" requested", zap.Stringer("record", parsed), zap.Int("count", result.Count), zap.Error(err), zap.String("by", r.RemoteAddr))
	return result, err
}
