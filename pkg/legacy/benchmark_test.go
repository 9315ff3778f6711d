package legacy

import (
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/weirbridge/weir/pkg/worker"
)

// benchmarkEcho calls handler with up to 256 records at a time. An operation is one record.
func benchmarkEcho(b *testing.B, handler worker.Handler) {
	records := newRecords(slices.Repeat([]string{`{"id":"1234","note":"` + strings.Repeat("x", 180) + `"}`}, 256)...)
	batcher, isBatch := handler.(worker.BatchHandler)
	b.ReportAllocs()
	for count := 0; count < b.N; count++ {
		var err error
		if isBatch {
			_, err = unwrapSingleReply(batcher.HandleBatch(b.Context(), records))
			count += len(records) - 1
		} else {
			_, err = handler.Handle(b.Context(), records[0])
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}

func BenchmarkCat(b *testing.B) {
	for _, mode := range []string{"batch", "stream id", "stream batch"} {
		b.Run(mode, func(b *testing.B) { benchmarkEcho(b, newProgramHandler(b, mode, "cat")) })
	}
}

func BenchmarkHTTPBatch(b *testing.B) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(body)
	}))
	defer server.Close()
	benchmarkEcho(b, newHandler(b, HTTP, HTTPConfig{URL: server.URL, Batch: true}))
}
