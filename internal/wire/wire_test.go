package wire

import (
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/weirbridge/weir/internal/wire/weirpb"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // A command-line flag overrides this seed.
	os.Exit(m.Run())
}

var nullableBytes = rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 300))

func drawDelivery(t *rapid.T) Delivery {
	d := Delivery{Alone: rapid.Bool().Draw(t, "alone"), Overtaken: rapid.Bool().Draw(t, "overtaken"), ReportStarts: rapid.Bool().Draw(t, "report starts")}
	for range rapid.IntRange(1, 3).Draw(t, "sources") {
		d.Sources = append(d.Sources, Source{rapid.String().Draw(t, "topic"), rapid.Int32Min(0).Draw(t, "partition"), rapid.String().Draw(t, "prefix")})
	}
	for range rapid.IntRange(1, 4).Draw(t, "records") {
		r := Record{
			Envelope{rapid.Uint64().Draw(t, "id"), rapid.Uint64().Draw(t, "after"), rapid.Uint32Max(uint32(len(d.Sources)-1)).Draw(t, "source"), rapid.Uint32().Draw(t, "retries")},
			Content{
				Offset: rapid.Int64Min(0).Draw(t, "offset"), TimestampMs: rapid.Int64().Draw(t, "time"), LogAppendTime: rapid.Bool().Draw(t, "appended"),
				Key: nullableBytes.Draw(t, "key"), Value: nullableBytes.Draw(t, "value"),
				IdempotencyKey: rapid.SampledFrom([]string{"", "group:topic:0:7"}).Draw(t, "idempotency key"),
			},
		}
		for range rapid.IntRange(0, 3).Draw(t, "headers") {
			r.Headers = append(r.Headers, kgo.RecordHeader{Key: string(nullableBytes.Draw(t, "name")), Value: nullableBytes.Draw(t, "header")})
		}
		d.Records = append(d.Records, r)
	}
	return d
}

func toGeneratedDelivery(d Delivery) *weirpb.Delivery {
	message := &weirpb.Delivery{Alone: d.Alone, Overtaken: d.Overtaken, ReportStarts: d.ReportStarts}
	for _, s := range d.Sources {
		message.Sources = append(message.Sources, &weirpb.Source{Topic: s.Topic, Partition: s.Partition, IdempotencyPrefix: s.IdempotencyPrefix})
	}
	for _, r := range d.Records {
		record := &weirpb.Record{
			Id: r.ID, After: r.After, Source: r.Source, Retries: r.Retries, Offset: r.Offset,
			TimestampMs: r.TimestampMs, LogAppendTime: r.LogAppendTime, Key: r.Key, Value: r.Value, IdempotencyKey: r.IdempotencyKey,
		}
		for _, h := range r.Headers {
			record.Headers = append(record.Headers, &weirpb.Header{Name: []byte(h.Key), Value: h.Value})
		}
		message.Records = append(message.Records, record)
	}
	return message
}

func TestDeliveryCodecMatchesGeneratedCode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := drawDelivery(t)
		var handEncoded []byte
		for _, s := range d.Sources {
			handEncoded = AppendSource(handEncoded, s)
		}
		for _, r := range d.Records {
			handEncoded = AppendRecord(handEncoded, r.Envelope, r.AppendBody(nil))
		}
		if d.Overtaken {
			handEncoded = AppendOvertaken(handEncoded)
		}
		if d.ReportStarts {
			handEncoded = AppendReportStarts(handEncoded)
		}
		if d.Alone {
			handEncoded = AppendAlone(handEncoded)
		}
		decoded := new(weirpb.Delivery)
		if err := proto.Unmarshal(handEncoded, decoded); err != nil || !proto.Equal(decoded, toGeneratedDelivery(d)) {
			t.Fatalf("generated code read %v, %v; expected %v", decoded, err, toGeneratedDelivery(d))
		}

		marshaled, _ := proto.Marshal(toGeneratedDelivery(d))
		marshaled = append(marshaled, 0xa5, 0x06, 1, 2, 3, 4) // Append an unknown field, as a later release may.
		if got, err := new(Decoder).Decode(marshaled); err != nil || !reflect.DeepEqual(got, d) {
			t.Fatalf("Decode read %v, %v; expected %v", got, err, d)
		}
	})
}

func TestAppendToDecodedValueDoesNotModifyNextRecord(t *testing.T) {
	payload := AppendSource(nil, Source{Topic: "t"})
	for _, value := range []string{"first", "second"} {
		payload = AppendRecord(payload, Envelope{ID: 1}, (&Content{Value: []byte(value)}).AppendBody(nil))
	}
	d, err := new(Decoder).Decode(payload)
	if err != nil {
		t.Fatal(err)
	}
	appended := append(d.Records[0].Value, "-and-more"...)
	if got := string(d.Records[1].Value); got != "second" {
		t.Fatalf("appending to get %q changed the next value to %q", appended, got)
	}
}

const kindDone = weirpb.Outcome_KIND_DONE

func TestResultCodecMatchesGeneratedCode(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		expected := &weirpb.Outcome{Id: rapid.Uint64().Draw(t, "id"), Kind: kindDone}
		var results []Result
		for range rapid.IntRange(1, 3).Draw(t, "results") {
			r := Result{Key: nullableBytes.Draw(t, "key"), Value: nullableBytes.Draw(t, "value"), NullKey: rapid.Bool().Draw(t, "null key")}
			message := &weirpb.Result{Key: r.Key, Value: r.Value, NullKey: r.NullKey}
			switch value := nullableBytes.Draw(t, "header"); rapid.IntRange(0, 2).Draw(t, "headers") {
			case 1:
				r.Headers, message.NoHeaders = []kgo.RecordHeader{}, true
			case 2:
				r.Headers, message.Headers = []kgo.RecordHeader{{Key: "h", Value: value}}, []*weirpb.Header{{Name: []byte("h"), Value: value}}
			}
			results, expected.Results = append(results, r), append(expected.Results, message)
		}
		handEncoded, items := AppendDone(nil, expected.Id, results)
		decoded := new(weirpb.Settle)
		if err := proto.Unmarshal(handEncoded, decoded); err != nil || len(decoded.Outcomes) != 1 || !proto.Equal(decoded.Outcomes[0], expected) {
			t.Fatalf("generated code read %v, %v; expected %v", decoded, err, expected)
		}

		failure := &weirpb.Outcome{Id: 2, Kind: weirpb.Outcome_KIND_REJECTED, Error: "no", RetryAfterMs: 3, WholeBatch: true, TooLarge: true}
		marshaled, _ := proto.Marshal(&weirpb.Settle{Outcomes: []*weirpb.Outcome{expected, failure}, Done: []uint64{7}, Recall: true})
		settle, err := ParseSettle(marshaled)
		got := slices.Collect(settle.Outcomes())
		if err != nil || !settle.Recall || !slices.Equal(settle.Done, []uint64{7}) || got[0].ID != expected.Id || got[0].Items != items-1 ||
			!reflect.DeepEqual(slices.Collect(ParseResults(got[0].Results)), results) ||
			!reflect.DeepEqual(got[1], Outcome{ID: 2, Kind: failure.Kind, Error: []byte("no"), RetryAfterMs: 3, WholeBatch: true, TooLarge: true}) {
			t.Fatalf("ParseSettle returned %v and error %v; expected the encoded outcomes", got, err)
		}
	})
}

func FuzzParseSettle(f *testing.F) {
	seed, _ := AppendDone([]byte{0x18, 1}, 1, []Result{{Headers: []kgo.RecordHeader{{Key: "h"}}}})
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		settle, _ := ParseSettle(data)
		for o := range settle.Outcomes() {
			items := 0
			for result := range ParseResults(o.Results) {
				items += 1 + len(result.Headers)
			}
			if items != o.Items {
				t.Fatalf("Outcome.Items is %d; expected %d", o.Items, items)
			}
		}
	})
}

func TestSettleIsBoundedBeforeItIsDecoded(t *testing.T) {
	const overLimit = MaxSettleItems + 1
	headers := &weirpb.Result{Headers: slices.Repeat([]*weirpb.Header{{}}, overLimit)}
	for name, settle := range map[string]*weirpb.Settle{
		"ids":      {Done: make([]uint64, overLimit)},
		"outcomes": {Outcomes: slices.Repeat([]*weirpb.Outcome{{Kind: kindDone}}, overLimit)},
		"headers":  {Outcomes: []*weirpb.Outcome{{Kind: kindDone, Results: []*weirpb.Result{headers}}}},
		"samples":  {Vitals: &weirpb.Vitals{CallMicros: make([]uint32, overLimit)}},
	} {
		data, _ := proto.Marshal(settle)
		if _, err := ParseSettle(data); err == nil || !strings.Contains(err.Error(), "at most") {
			t.Errorf("with too many %s, ParseSettle returned %v; expected an error that states the limit", name, err)
		}
	}
	large, _ := proto.Marshal(&weirpb.Settle{Outcomes: []*weirpb.Outcome{{Kind: kindDone, Results: []*weirpb.Result{{Value: make([]byte, 2*overLimit)}}}}})
	if _, err := ParseSettle(large); err != nil {
		t.Errorf("with one large result, ParseSettle returned %v; expected no error", err)
	}
}

func FuzzDecode(f *testing.F) {
	content := Content{Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "h"}}}
	f.Add(AppendRecord(AppendSource(nil, Source{Topic: "t"}), Envelope{ID: 1}, content.AppendBody(nil)))
	f.Add(AppendRecord(nil, Envelope{ID: 1, Source: 3}, nil))
	f.Fuzz(func(t *testing.T, payload []byte) {
		d, err := new(Decoder).Decode(payload)
		if err == nil && (len(d.Records) == 0 || slices.ContainsFunc(d.Records, func(r Record) bool { return int(r.Source) >= len(d.Sources) })) {
			t.Fatalf("Decode accepted %v, which has no records or an invalid source index", d)
		}
	})
}
