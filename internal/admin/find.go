package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/kafka/deadletter/letterstore"
	"github.com/weirbridge/weir/internal/record"
	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/text"
)

const (
	// maxKeyMatches limits a key's records from each of the buffer, a source topic and its dead letters.
	maxKeyMatches = 10
	// maxKeyScanRecords is how many of the source topics' latest offsets are searched for a key.
	maxKeyScanRecords = 100_000
)

// A FindRequest is the body of POST /find. It has either Record or Key.
type FindRequest struct {
	Record string  `json:"record,omitempty"`
	Key    *string `json:"key,omitempty"`
}

// A FindResponse lists records by position. Notes say what the search did not cover.
type FindResponse struct {
	Matches []Match  `json:"matches"`
	Notes   []string `json:"notes"`
}

// A Match is the state of one record. Its text is sanitized.
type Match struct {
	Record string `json:"record"`
	// State is "done", "waiting", "running", "held", "dead-lettered", "other-stage" or "unknown".
	State  string `json:"state"`
	Reason string `json:"reason"`
	// AdminURL is that of the partition's owner, for "other-stage".
	AdminURL string `json:"admin_url"`
}

func comparePositions(a, b record.Position) int {
	return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Offset, b.Offset))
}

func (h *recordHandlers) findRecords(r *http.Request, request FindRequest) (FindResponse, error) {
	response := FindResponse{Matches: []Match{}, Notes: []string{}}
	if (request.Record == "") == (request.Key == nil) {
		return response, statusError{errors.New("set either record or key"), http.StatusBadRequest}
	}
	ctx, report := r.Context(), h.sampler.getLatestSample().Report
	if request.Key == nil {
		position, err := parsePosition(request.Record)
		if err == nil {
			_, err = h.records.SelectLetters(position.Topic)
		}
		if err == nil {
			response.Matches = h.describeRecords(ctx, report, position.Topic, []record.Position{position})
		}
		return response, err
	}

	key := []byte(*request.Key)
	buffered := h.records.FindKey(key, maxKeyMatches)
	isTruncated := len(buffered) == maxKeyMatches
	for _, topic := range report.Topics {
		positions, isPartial, sourceErr := h.scanSource(ctx, topic, key, int64(maxKeyScanRecords/len(report.Topics)))
		if isPartial {
			response.Notes = append(response.Notes, fmt.Sprintf("Only the latest records of %s were searched, with its dead letters and this stage's buffer.", topic))
		}
		letters, _, letterErr := h.listNewestLetters(ctx, topic, letterstore.ListOptions{Selection: letterstore.Selection{Key: request.Key}}, maxKeyMatches)
		if err := cmp.Or(sourceErr, letterErr); err != nil {
			response.Notes = append(response.Notes, "The search is incomplete: "+text.Sanitize(err.Error(), maxErrorLength))
		}
		isTruncated = isTruncated || len(positions) == maxKeyMatches || len(letters) == maxKeyMatches
		for _, letter := range letters {
			positions = append(positions, letter.position)
		}
		positions = slices.DeleteFunc(append(positions, buffered...), func(p record.Position) bool { return p.Topic != topic })
		slices.SortFunc(positions, comparePositions)
		response.Matches = append(response.Matches, h.describeRecords(ctx, report, topic, slices.Compact(positions))...)
	}
	if isTruncated {
		response.Notes = append(response.Notes, fmt.Sprintf("The list is limited to the key's %d oldest buffered records, and its %[1]d latest records and dead letters.", maxKeyMatches))
	}
	return response, nil
}

// scanSource returns the latest records of key among the last maxRecords offsets of topic. It
// reads every partition, because the producer's partitioner is unknown.
func (h *recordHandlers) scanSource(ctx context.Context, topic string, key []byte, maxRecords int64) (positions []record.Position, isPartial bool, err error) {
	cluster := h.records.GetCluster()
	err = h.runScan(ctx, func() error {
		client, err := cluster.NewClient()
		if err != nil {
			return err
		}
		defer client.Close()
		offsets, err := cluster.ListOffsetRange(ctx, client, topic, kafka.LastStableOffset)
		if err != nil {
			return err
		}
		for partition, end := range offsets.Ends {
			if start := end - max(maxRecords/int64(len(offsets.Ends)), 1); start > offsets.Starts[partition] {
				offsets.Starts[partition], isPartial = start, true
			}
		}
		return cluster.ScanRange(ctx, offsets, kgo.ReadCommitted(), func(r *kgo.Record) error {
			if r.Key != nil && bytes.Equal(r.Key, key) {
				positions = append(positions[max(len(positions)+1-maxKeyMatches, 0):], record.Position{Topic: topic, Partition: r.Partition, Offset: r.Offset})
			}
			return nil
		})
	})
	return positions, isPartial, err
}

// describeRecords reads the dead letters after the stage's state, so that a record that is
// dead-lettered in between is not reported as done.
func (h *recordHandlers) describeRecords(ctx context.Context, report *status.Report, topic string, positions []record.Position) []Match {
	matches := make([]Match, len(positions))
	var candidates []record.Position // candidates may have a dead letter.
	for i, position := range positions {
		matches[i] = h.describeRecord(ctx, report, position)
		if matches[i].Record = position.String(); slices.Contains([]string{"done", "other-stage", "unknown"}, matches[i].State) {
			candidates = append(candidates, position)
		}
	}
	if len(candidates) == 0 {
		return matches
	}
	err := h.visitLetters(ctx, topic, letterstore.ListOptions{Selection: letterstore.Selection{Record: candidates}}, func(entry letterstore.Entry) {
		letter := newLetterReport(entry)
		matches[slices.Index(positions, letter.position)] = Match{
			Record: letter.Record, State: "dead-lettered", Reason: fmt.Sprintf("Its dead letter is %s, with the cause %s: %s", letter.State, letter.Cause, letter.Error),
		}
	})
	for i := range matches {
		if err != nil && matches[i].State == "done" {
			matches[i].State, matches[i].Reason = "unknown", "It is done or dead-lettered, but the dead letters cannot be read: "+text.Sanitize(err.Error(), maxErrorLength)
		}
	}
	return matches
}

func (h *recordHandlers) describeRecord(ctx context.Context, report *status.Report, position record.Position) Match {
	finding, owner, err := scheduler.Finding{}, "", ctx.Err()
	if err == nil {
		finding, owner, err = h.records.FindRecord(position)
	}
	switch {
	case err != nil:
		return Match{State: "unknown", Reason: text.Sanitize(err.Error(), maxErrorLength)}
	case owner != "":
		owner = text.Sanitize(owner, maxErrorLength)
		match := Match{State: "other-stage", Reason: fmt.Sprintf("Stage %s owns its partition.", owner)}
		if i := slices.IndexFunc(report.Stages, func(s status.StageReport) bool { return s.Name == owner }); i >= 0 {
			match.AdminURL = report.Stages[i].AdminURL
		}
		return match
	case finding.Location == scheduler.Finished && finding.IsFiltered:
		return Match{State: "done", Reason: "It does not match --filter."}
	case finding.Location == scheduler.Finished:
		return Match{State: "done", Reason: "The group has finished it or started after it, and it has no dead letter."}
	case finding.Record != nil && finding.Record.State != "waiting":
		return describeActiveRecord(finding.Record)
	case finding.Head != nil:
		head := finding.Head
		return Match{State: "waiting", Reason: fmt.Sprintf("It is queued behind %s, which is %s.", record.Position{Topic: head.Topic, Partition: head.Partition, Offset: head.Offset}, head.State)}
	case finding.Location == scheduler.Unfetched:
		return Match{State: "waiting", Reason: fmt.Sprintf("It has not been fetched yet. The stage's state is %s.", report.State)}
	}
	return Match{State: "waiting", Reason: fmt.Sprintf("It has not been sent to a worker yet. The stage's state is %s.", report.State)}
}

func describeActiveRecord(r *scheduler.PendingRecord) Match {
	age, lastError := status.FormatDuration(time.Since(r.Since)), text.Sanitize(r.Error, maxErrorLength)
	switch r.State {
	case "held":
		return Match{State: "held", Reason: fmt.Sprintf("It has been held for %s, with the cause %s: %s", age, cmp.Or(r.Cause, "rejected, not final"), lastError)}
	case "retrying":
		return Match{State: "waiting", Reason: fmt.Sprintf("It awaits a retry, after %s in %s: %s", status.FormatCount(r.Tries, "failed call"), age, lastError)}
	case "writing":
		return Match{State: "running", Reason: fmt.Sprintf("Its results or dead letter have awaited Kafka's acknowledgement for %s.", age)}
	}
	return Match{State: "running", Reason: fmt.Sprintf("Worker %s has had it for %s.", text.Sanitize(r.Worker, maxErrorLength), age)}
}
