package consumer

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/stage/scheduler"
	"github.com/weirbridge/weir/internal/wire"
)

const (
	tombstone   = "<tombstone>"
	framedValue = "\x00\x00\x00\x00\x01\x02a"
)

// evaluateValue evaluates a record that has the key "k" and the header region=eu.
func evaluateValue(t *testing.T, config EvaluatorConfig, value string) (scheduler.Record, *Evaluator) {
	t.Helper()
	config.Log = zap.NewNop()
	evaluator, err := NewEvaluator(config)
	if err != nil {
		t.Fatal(err)
	}
	content := wire.Content{Key: []byte("k"), Headers: []kgo.RecordHeader{{Key: "region", Value: []byte("eu")}}}
	if value != tombstone {
		content.Value = []byte(value)
	}
	result := scheduler.Record{Key: 1}
	if err := evaluator.evaluateRecord(t.Context(), &scheduler.Source{Topic: "orders"}, &content, &result); err != nil {
		t.Fatal(err)
	}
	return result, evaluator
}

func TestFilterResults(t *testing.T) {
	for _, test := range []struct{ filter, value, expected string }{
		{`.value.type == "a"`, `{"type":"a"}`, "delivered"},
		{`.value.type == "a"`, `{"type":"b"}`, "filtered"},
		{`select(.value.type == "a")`, `{}`, "filtered"},
		{`.value.type == "a"`, `{"type":`, "not valid JSON"},
		{`.value[] > 1`, `[1,2]`, "several outputs"},

		{`.value.type == "a"`, tombstone, "delivered"},
		{`.value.type? == "a"`, tombstone, "delivered"},
		{`.value.type | startswith("a")`, tombstone, "delivered"},
		{`.headers.region == "eu" and .value.amount > 5`, tombstone, "delivered"},
		{`.headers.region == "us" and .value.amount > 5`, tombstone, "filtered"},
		{`.key == "other"`, tombstone, "filtered"},
		{`.value != null and .value.type == "a"`, tombstone, "filtered"},
		{`null != .value`, tombstone, "filtered"},
		{`null != .value.type`, tombstone, "delivered"},

		{`.value.type? == "a"`, framedValue, "set --schema-registry"},
		{`.value.type == "a"`, framedValue, "set --schema-registry"},
		{`.value != null`, framedValue, "delivered"},
		{`.key == "other"`, framedValue, "filtered"},
	} {
		result, _ := evaluateValue(t, EvaluatorConfig{Filter: test.filter}, test.value)
		actual := result.FilterError
		if result.IsFiltered {
			actual = "filtered"
		} else if actual == "" {
			actual = "delivered"
		}
		if !strings.Contains(actual, test.expected) {
			t.Errorf("--filter %s on %q gives %q; expected %q", test.filter, test.value, actual, test.expected)
		}
	}
}

// Commits store tenants and the scheme, so the expected values must never change.
func TestTenantsAreStable(t *testing.T) {
	const euTenant, defaultTenant, scheme = 0x128a49d7, 0x51d8e999, 0xb8300a8675bdf4
	for _, test := range []struct {
		fairBy, value string
		expected      uint32
		warning       string
	}{
		{`.value.region`, `{"region":"eu"}`, euTenant, ""},
		{`.headers.region`, tombstone, euTenant, ""},
		{`.value.region`, `{}`, defaultTenant, ""},
		{`.value.region`, `{`, defaultTenant, "not valid JSON"},
		{`.value.region`, framedValue, defaultTenant, "set --schema-registry"},
		{`.value.region // "none"`, tombstone, scheduler.NoTenant, ""},
		{`.headers.missing`, tombstone, scheduler.NoTenant, ""},
	} {
		result, evaluator := evaluateValue(t, EvaluatorConfig{FairBy: test.fairBy, OrderByKey: true}, test.value)
		warning := strings.Join(evaluator.ListWarnings(time.Now()), "")
		if result.Tenant != test.expected || !strings.Contains(warning, test.warning) || (warning == "") != (test.warning == "") {
			t.Errorf("--fair-by %s on %q gives tenant %#x and warning %q; expected %#x and %q", test.fairBy, test.value, result.Tenant, warning, test.expected, test.warning)
		}
		if isExpected := evaluator.GetTenantScheme() == scheme; isExpected != (test.fairBy == ".value.region") {
			t.Errorf("--fair-by %s has scheme %#x; expected %#x only for .value.region", test.fairBy, evaluator.GetTenantScheme(), uint64(scheme))
		}
	}
}

func TestInvalidExpressionsAreRefused(t *testing.T) {
	for config, expected := range map[EvaluatorConfig]string{
		{Filter: ".value |"}:           "--filter: unexpected EOF",
		{Filter: ".amount > 5"}:        "expected .value.amount",
		{Filter: ".reply.status == 1"}: "cannot read .reply",
		{FairBy: "now | floor"}:        "--fair-by cannot use now",
	} {
		if _, err := NewEvaluator(config); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%+v gives error %v; expected %q", config, err, expected)
		}
	}
}

func BenchmarkEvaluateTenant(b *testing.B) {
	content := wire.Content{
		Key: []byte("order-123456"), Headers: []kgo.RecordHeader{{Key: "tenant", Value: []byte("acme")}},
		Value: []byte(`{"tenant":"acme","id":123456,"status":"paid","customer":{"name":"Ada Lovelace","country":"GB"},"lines":[{"sku":"A-1","quantity":2,"price":19.99},{"sku":"B-2","quantity":1,"price":5.25}]}`),
	}
	for _, source := range []string{".headers.tenant", ".value.tenant"} {
		b.Run(source, func(b *testing.B) {
			evaluator, err := NewEvaluator(EvaluatorConfig{FairBy: source})
			var result scheduler.Record
			for partition := new(scheduler.Source); err == nil && b.Loop(); {
				err = evaluator.evaluateRecord(b.Context(), partition, &content, &result)
			}
			if err != nil {
				b.Fatal(err)
			}
		})
	}
}
