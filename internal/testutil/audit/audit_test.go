package audit

import (
	"bytes"
	"context"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/stage/offsetmap"
)

func atSecond(n int) time.Time { return time.Unix(int64(n), 0) }

// newValidHistory returns a history in which offsets 0 to 2 have the key a and offset 3 has the
// key b. Each record is handled once, at intervals of one second.
func newValidHistory() *History {
	h := &History{Slots: map[string]int{"w": 1}}
	for offset, key := range []string{"a", "a", "a", "b"} {
		h.Source = append(h.Source, &kgo.Record{Topic: "in", Offset: int64(offset), Key: []byte(key), Value: []byte{byte(offset)}})
	}
	h.setCalls(0, 1, 2, 3)
	h.setSink(0, 1, 2, 3)
	return h
}

func (h *History) setCalls(offsets ...int) {
	h.Calls = nil
	for i, offset := range offsets {
		source := h.Source[offset]
		h.Calls = append(h.Calls, Call{
			Worker: "w", Position: GetPosition(source), Start: atSecond(i + 1), End: atSecond(i + 2),
			Reply: Reply{Status: http.StatusOK, Body: source.Value},
		})
	}
}

func (h *History) setSink(offsets ...int) {
	h.Sink = nil
	for i, offset := range offsets {
		source := h.Source[offset]
		h.Sink = append(h.Sink, &kgo.Record{
			Topic: "out", Offset: int64(i), Key: source.Key, Value: source.Value,
			Headers: []kgo.RecordHeader{{Key: "weir-source", Value: []byte(GetPosition(source).String())}},
		})
	}
}

func (h *History) addDeadLetter(offset uint64) {
	h.DeadLetters = append(h.DeadLetters, &kgo.Record{Topic: "in-dlt", Headers: []kgo.RecordHeader{
		{Key: "kafka_dlt-original-topic", Value: []byte("in")},
		{Key: "kafka_dlt-original-partition", Value: make([]byte, 4)},
		{Key: "kafka_dlt-original-offset", Value: binary.BigEndian.AppendUint64(nil, offset)},
	}})
}

// addCommit adds a commit that was observed when the sink's end offset was sinkEnd.
func (h *History) addCommit(m offsetmap.Map, sinkEnd int64) {
	h.Commits = append(h.Commits, Commit{Partition{"in", 0}, m, atSecond(3), map[Partition]int64{{"out", 0}: sinkEnd}})
}

func newCursorMap(key string, offset int64) offsetmap.Map {
	return offsetmap.Map{Base: offset, End: 4, Cursors: []offsetmap.Cursor{{Key: offsetmap.HashKey([]byte(key)), Offset: offset}}}
}

func TestHistoryCheckReportsViolations(t *testing.T) {
	for name, c := range map[string]struct {
		mutate         func(*History)
		expectedChecks []string
	}{
		"valid history":                     {func(*History) {}, nil},
		"two calls in one slot":             {func(h *History) { h.Calls[2].End = atSecond(9) }, []string{ConcurrencyLimit}},
		"a call that never ends":            {func(h *History) { h.Calls[2].End = time.Time{} }, []string{ConcurrencyLimit}},
		"abandoned call overlaps its retry": {func(h *History) { h.setCalls(0, 0, 1, 2, 3); h.Calls[0].End, h.Calls[0].Abandoned = atSecond(9), true }, nil},

		"a result is missing":             {func(h *History) { h.setSink(0, 1, 2) }, []string{NoLoss}},
		"dead letter instead of a result": {func(h *History) { h.setSink(0, 2, 3); h.addDeadLetter(1); h.Calls[1].Reply.Status = 400 }, nil},
		"empty reply":                     {func(h *History) { h.setSink(0, 2, 3); h.Calls[1].Reply.Status = 204 }, nil},

		"calls swapped":                   {func(h *History) { h.setCalls(1, 0, 2, 3) }, []string{CallOrder}},
		"a key's calls overlap":           {func(h *History) { h.Slots["w"] = 2; h.Calls[0].End = atSecond(3) }, []string{CallOrder}},
		"call after a failed predecessor": {func(h *History) { h.setCalls(0, 1, 0, 1, 2, 3); h.Calls[0].Reply.Status = 500 }, []string{CallOrder}},
		"non-suffix call is repeated":     {func(h *History) { h.setCalls(0, 1, 2, 1, 3) }, []string{CallOrder}},
		"late call from a killed worker":  {func(h *History) { h.setCalls(0, 1, 2, 1, 3); h.Calls[3].Late = true }, nil},
		"suffix replay":                   {func(h *History) { h.setCalls(0, 1, 2, 1, 2, 3); h.setSink(0, 1, 2, 3, 1, 2) }, nil},
		"different keys are reordered":    {func(h *History) { h.setCalls(3, 0, 1, 2); h.setSink(0, 3, 1, 2) }, nil},
		"partition order is violated":     {func(h *History) { h.Order = "partition"; h.setCalls(3, 0, 1, 2); h.setSink(0, 3, 1, 2) }, []string{CallOrder, SinkOrder, LatestResult}},
		"order none":                      {func(h *History) { h.Order = "none"; h.setCalls(1, 0, 2, 3); h.setSink(2, 1, 0, 3) }, nil},

		"results swapped":        {func(h *History) { h.setSink(0, 2, 1, 3) }, []string{SinkOrder, LatestResult}},
		"a stale result is last": {func(h *History) { h.setSink(0, 1, 2, 3, 1) }, []string{LatestResult}},
		"replay skips a record":  {func(h *History) { h.setSink(0, 1, 2, 0, 2, 3) }, []string{SinkOrder}},

		"result of another record": {func(h *History) { h.Sink[0].Value = h.Sink[1].Value }, []string{ResultValues}},
		"an error as a result":     {func(h *History) { h.Calls[3].Reply.Status = 500 }, []string{ResultValues}},
		"a changed key":            {func(h *History) { h.Sink[3].Key = nil }, []string{ResultValues}},
		"result without a source":  {func(h *History) { h.Sink = append(h.Sink, &kgo.Record{}) }, []string{ResultValues}},
		"ExpectedResult matches":   {func(h *History) { h.Calls, h.ExpectedResult = nil, bytes.Clone }, nil},

		"commits follow the sink":                {func(h *History) { h.addCommit(offsetmap.At(2), 2); h.addCommit(offsetmap.At(4), 4) }, nil},
		"committed offset decreases":             {func(h *History) { h.addCommit(offsetmap.At(2), 4); h.addCommit(offsetmap.At(1), 4) }, []string{CommitSafety}},
		"commit precedes the result":             {func(h *History) { h.addCommit(offsetmap.At(3), 2) }, []string{CommitSafety}},
		"commit precedes the reply":              {func(h *History) { h.Sink, h.DiscardResults = nil, true; h.addCommit(offsetmap.At(3), 0) }, []string{CommitSafety}},
		"offset map covers an unfinished record": {func(h *History) { h.addCommit(offsetmap.Map{Base: 2, End: 4, Unfinished: []int64{2}}, 2) }, []string{CommitSafety}},
		"cursor covers the unfinished records":   {func(h *History) { h.setSink(0, 3, 1, 2); h.addCommit(newCursorMap("a", 1), 2) }, nil},
		"cursor passes an unfinished record":     {func(h *History) { h.setSink(0, 3, 1, 2); h.addCommit(newCursorMap("a", 2), 2) }, []string{CommitSafety}},
		"cursor has another key":                 {func(h *History) { h.setSink(0, 3, 1, 2); h.addCommit(newCursorMap("b", 1), 2) }, []string{CommitSafety}},
		"offset map gap is committed early": {func(h *History) {
			h.setSink(0, 1, 3, 2)
			h.addCommit(offsetmap.Map{Base: 2, End: 4, Unfinished: []int64{2}}, 3)
			h.addCommit(offsetmap.At(4), 3)
		}, []string{CommitSafety}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newValidHistory()
			c.mutate(h)
			if err := h.Check(); !slices.Equal(listFailedChecks(err), c.expectedChecks) {
				t.Errorf("expected failed checks %q, got: %v", c.expectedChecks, err)
			}
		})
	}
}

func TestCountDuplicatesExcludesRetries(t *testing.T) {
	h := newValidHistory()
	h.setCalls(0, 0, 1, 1, 2, 2, 3)
	h.Calls[0].Reply.Status = http.StatusInternalServerError
	h.Calls[2].Reply.Status, h.Calls[2].Abandoned = 0, true
	h.setSink(0, 1, 2, 2, 3)
	h.addDeadLetter(3)
	h.addDeadLetter(3)
	if got, expected := h.CountDuplicates(), (Duplicates{Calls: 2, Results: 1, DeadLetters: 1}); got != expected {
		t.Errorf("got %+v, expected %+v", got, expected)
	}
}

func TestServiceRecordsCallsAndDisconnects(t *testing.T) {
	service, err := NewService()
	if err != nil {
		t.Fatal(err)
	}
	defer service.Close()
	post := func(ctx context.Context) {
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, service.URL("w"), strings.NewReader("v"))
		request.Header = http.Header{"Weir-Source": {"in:1:2"}, "Weir-Key": {"a%20%FF"}}
		if response, err := http.DefaultClient.Do(request); err == nil {
			response.Body.Close()
		}
	}

	post(t.Context())
	first := service.Calls()[0]
	if first.Worker != "w" || first.Position != (Position{Topic: "in", Partition: 1, Offset: 2}) || string(first.Key) != "a \xff" ||
		string(first.Reply.Body) != "re:v" || !first.Succeeded() || first.Abandoned || first.End.Before(first.Start) {
		t.Errorf("recorded %+v", first)
	}

	ctx, cancel := context.WithCancel(t.Context())
	service.SetHandler(func(ctx context.Context, call Call) Reply {
		cancel()
		return BlockUntil(nil)(ctx, call)
	})
	post(ctx)
	for deadline := time.Now().Add(time.Minute); service.CountCalls(func(c Call) bool { return c.Abandoned }) != 1; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the call was never marked as abandoned")
		}
	}
}
