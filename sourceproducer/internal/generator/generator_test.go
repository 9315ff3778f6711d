package generator

import (
	"encoding/json"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func generateRecords(t *testing.T, config Config, count int) (records []*kgo.Record) {
	t.Helper()
	generator := New(config)
	for range count {
		if hasRecord, err := generator.Scan(t.Context(), 1<<20); !hasRecord {
			t.Fatalf("the generator ended after %d records with error %v", len(records), err)
		}
		records = append(records, generator.Record())
	}
	return records
}

func TestValuesAreNumberedJSONOfConfiguredSize(t *testing.T) {
	for size := range 70 {
		records := generateRecords(t, Config{Size: size, Keys: 3}, 11)
		for i, r := range records {
			var value struct {
				Seq  int
				Time time.Time
			}
			err := json.Unmarshal(r.Value, &value)
			if err != nil || value.Seq != i+1 || value.Time.UnixMilli() != r.Timestamp.UnixMilli() ||
				size >= 44 && len(r.Value) != size || string(r.Key) != fmt.Sprint("key-", i%3+1) {
				t.Fatalf("record %d of size %d is %s %s (%v)", i, size, r.Key, r.Value, err)
			}
		}
	}
}

func TestSkewFollowsZipfAtAnyExponent(t *testing.T) {
	for _, skew := range []float64{0.8, 1, 2} {
		records := generateRecords(t, Config{Keys: 10, Skew: skew, Seed: 1}, 40_000)
		counts := make(map[string]float64)
		for _, r := range records {
			counts[string(r.Key)]++
		}
		ratio, expected := counts["key-1"]/counts["key-4"], math.Pow(4, skew)
		if len(counts) != 10 || math.Abs(ratio/expected-1) > 0.1 {
			t.Errorf("skew %v: %d keys, key-1 is %.2f times as common as key-4; expected 10 and %.2f", skew, len(counts), ratio, expected)
		}
	}
}
