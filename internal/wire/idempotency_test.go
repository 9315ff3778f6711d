package wire

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"google.golang.org/protobuf/proto"

	"github.com/weirbridge/weir/internal/wire/weirpb"
)

func TestFindIdempotencyKeyAcceptsOnlyKeysOfTheGroup(t *testing.T) {
	for _, c := range []struct {
		group, key string
		isAccepted bool
	}{
		{"billing", "billing:q1Sh-9_ISia_zwGINzRvyQ:3:1042", true},
		{"a b:ü~", "a+b%3A%C3%BC~:orders.v1:0:0", true},
		{"billing", "billing2:orders:3:1042", false},
		{"bill", "billing:orders:3:1042", false},
		{"billing", "billing:", false},
		{"billing", "billing:orders:3:1042\n", false},
		{"billing", "billing:a\tb:3:1042", false},
		{"billing", "billing:" + strings.Repeat("t", 250) + ":3:1042", false},
	} {
		headers := []kgo.RecordHeader{
			{Key: IdempotencyKeyHeader, Value: []byte(c.key)}, {Key: IdempotencyKeyHeader}, {Key: "other", Value: []byte("billing:t:0:0")},
		}
		expected := ""
		if c.isAccepted {
			expected = c.key
		}
		if actual := FindIdempotencyKey(headers, c.group); actual != expected {
			t.Errorf("group %q, header %q: FindIdempotencyKey returned %q; expected %q", c.group, c.key, actual, expected)
		}
	}
}

func TestParseSettleReadsOutcomeMarkers(t *testing.T) {
	encoded, err := proto.Marshal(&weirpb.Settle{Outcomes: []*weirpb.Outcome{
		{Kind: weirpb.Outcome_KIND_FAILED, OutcomeUnknown: true}, {Kind: weirpb.Outcome_KIND_FAILED, Conflict: true},
	}})
	if err != nil {
		t.Fatal(err)
	}
	settle, err := ParseSettle(encoded)
	if o := slices.Collect(settle.Outcomes()); err != nil || !o[0].OutcomeUnknown || o[0].Conflict || o[1].OutcomeUnknown || !o[1].Conflict {
		t.Errorf("got outcome %+v and error %v; expected one unknown outcome, then one conflict", o, err)
	}
}

func TestDerivedIdempotencyKeySurvivesAReplay(t *testing.T) {
	const base = "my+group:topic.t1:3:1042"
	key := DeriveIdempotencyKey(base, []byte("seed"))
	if found := FindIdempotencyKey([]kgo.RecordHeader{{Key: IdempotencyKeyHeader, Value: []byte(key)}}, "my group"); found != key || key == base {
		t.Errorf("derived %q from %q, and its header gave %q; expected a new key that the header keeps", key, base, found)
	}
}
