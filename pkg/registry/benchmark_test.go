package registry

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/pkg/mapping"
	"github.com/weirbridge/weir/pkg/worker"
)

const orderSchema = `{"type":"record","name":"Order","fields":[
	{"name":"id","type":"long"},
	{"name":"placedAt","type":{"type":"long","logicalType":"timestamp-millis"}},
	{"name":"status","type":{"type":"enum","name":"Status","symbols":["OPEN","PRICED"]}},
	{"name":"note","type":["null","string"]},
	{"name":"customer","type":{"type":"record","name":"Customer","fields":[{"name":"name","type":"string"},{"name":"email","type":"string"}]}},
	{"name":"total","type":["null",{"type":"bytes","logicalType":"decimal","precision":18,"scale":2}],"default":null},
	{"name":"items","type":{"type":"array","items":{"type":"record","name":"Item","fields":[
		{"name":"sku","type":"string"},{"name":"description","type":"string"},{"name":"quantity","type":"int"},
		{"name":"price","type":{"type":"bytes","logicalType":"decimal","precision":18,"scale":2}}]}}}]}`

func formatOrder(itemCount int) string {
	items := make([]string, itemCount)
	for i := range items {
		items[i] = fmt.Sprintf(`{"sku":"SKU-%06d","description":"A bag of roasted coffee beans, lot %d","quantity":%d,"price":%d.99}`, i, i, i%9+1, i%50)
	}
	return `{"id":9007199254740993,"placedAt":"2026-01-02T03:04:05.678Z","status":"OPEN","note":"Leave at the reception desk",` +
		`"customer":{"name":"Zoë Example","email":"zoe@example.com"},"items":[` + strings.Join(items, ",") + `]}`
}

// BenchmarkAvroMapping decodes an Avro record, maps it with jq, and encodes the result.
func BenchmarkAvroMapping(b *testing.B) {
	server := startRegistry(b)
	server.SeedSchema("priced-value", 1, 3, sr.Schema{Schema: orderSchema})
	config := Config{URL: server.URL(), SinkSchema: "priced-value"}
	mapper, err := mapping.Wrap(worker.HandlerFunc(func(_ context.Context, record worker.Record) ([]worker.Result, error) {
		return []worker.Result{{Value: record.Value}}, nil
	}), mapping.Config{Request: `.value + {status: "PRICED", total: (.value.items | map(.price * .quantity) | add)}`})
	if err != nil {
		b.Fatal(err)
	}
	handler, err := Wrap(mapper, config)
	if err != nil {
		b.Fatal(err)
	}
	defer handler.(middleware.Handler).Close()
	for _, itemCount := range []int{2, 180} {
		encoded, err := handler.Handle(b.Context(), worker.Record{Value: []byte(formatOrder(itemCount))})
		if err != nil {
			b.Fatal(err)
		}
		record := worker.Record{Key: []byte("key"), Value: encoded[0].Value}
		b.Run(fmt.Sprint(len(record.Value), "B"), func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := handler.Handle(b.Context(), record); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
