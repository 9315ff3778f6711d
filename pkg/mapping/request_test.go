package mapping_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/mapping"
	"github.com/weirbridge/weir/pkg/worker"
)

func TestRequests(t *testing.T) {
	const method = `\(if .value == null or .value.op == "d" then "delete" else "PUT" end)`
	jsonFile := writeFile(t, "body", "\ufeff{\r\n  \"id\": \"\\(.key)\",\r\n  \"n\": \\(.value.n)\r\n}\r\n")
	utf16Text, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("<?xml version=\"1.0\" encoding=\"utf-16\"?>\r\n<é>\\(.key)</é>\r\n")
	for _, test := range []struct {
		name            string
		http            legacy.HTTPConfig
		config          mapping.Config
		value, expected string
	}{
		{"expression", legacy.HTTPConfig{}, mapping.Config{Request: `{id: .key, cents: (.value.n * 100)}`}, `{"n":19.99}`, `POST / application/json {"cents":1999,"id":"a/b"}`},
		{"string output", legacy.HTTPConfig{}, mapping.Config{Request: `.key`}, `1`, `POST / application/octet-stream a/b`},
		{"JSON file with BOM and CRLF", legacy.HTTPConfig{}, mapping.Config{RequestTemplateFile: jsonFile}, `{"n":30.50}`, `POST / application/json {"id":"a/b","n":30.50}`},
		{
			"XML file in UTF-16",
			legacy.HTTPConfig{ContentType: "text/xml"},
			mapping.Config{RequestTemplateFile: writeFile(t, "body.json", utf16Text)},
			`1`,
			"POST / text/xml <?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<é>a/b</é>",
		},
		{"XML arrays", legacy.HTTPConfig{}, mapping.Config{Request: `.value.a`, XMLArrays: []string{"b"}}, `<a><b>1</b></a>`, `POST / application/json {"b":["1"]}`},
		{"PUT", legacy.HTTPConfig{URL: `/p/\(.key)`, Method: method}, mapping.Config{Request: `.value.after`}, `{"after":{}}`, `PUT /p/a%2Fb application/json {}`},
		{"DELETE", legacy.HTTPConfig{URL: `/p/\(.key)`, Method: method}, mapping.Config{RequestTemplateFile: jsonFile}, `{"op":"d"}`, `DELETE /p/a%2Fb application/octet-stream `},
		{"DELETE for a tombstone", legacy.HTTPConfig{Method: method}, mapping.Config{Request: `.value.after`}, ``, `DELETE / application/octet-stream tombstone`},
		{"GET", legacy.HTTPConfig{URL: `/p?id=\(.key)`, Method: "GET"}, mapping.Config{}, `1`, `GET /p?id=a%2Fb application/octet-stream `},
		{"tombstone", legacy.HTTPConfig{}, mapping.Config{Request: `{n: .value.n}`}, ``, `POST / application/octet-stream tombstone`},
		{"mapped tombstone", legacy.HTTPConfig{}, mapping.Config{Request: `{delete: .key}`, MapTombstones: true}, ``, `POST / application/json {"delete":"a/b"}`},
		{"null output", legacy.HTTPConfig{}, mapping.Config{Request: `.value.missing`}, `{}`, `rejected: --request: the output is null...`},
		{"null placeholder", legacy.HTTPConfig{URL: `/\(.value.id)`}, mapping.Config{}, `{}`, `rejected: --http: \(.value.id): the value is null...`},
		{"unknown method", legacy.HTTPConfig{Method: `\(.value)`}, mapping.Config{}, `TRACE`, `rejected: --http-method: the method is "TRACE"...`},
		{"deep XML", legacy.HTTPConfig{}, mapping.Config{Request: `.value`}, strings.Repeat("<a>", 100_000), `rejected: --request: cannot decode .value: the XML document is too large...`},
		{"deep JSON", legacy.HTTPConfig{}, mapping.Config{Request: `.value`}, strings.Repeat("[", 100_000), `rejected: --request: cannot decode .value: the JSON document exceeds a limit...`},
		{"endless expression", legacy.HTTPConfig{}, mapping.Config{Request: `def f: f; f`}, `1`, `rejected: --request: the evaluation allocated more than...`},
	} {
		handler, requests := startService(t, test.http, test.config, 0, "ok")
		record := worker.Record{Key: []byte("a/b")}
		if test.value != "" {
			record.Value = []byte(test.value)
		}
		actual := formatOutcome(handler.Handle(t.Context(), record))
		if len(requests) > 0 {
			request := <-requests
			if actual = fmt.Sprint(request.Method, " ", request.RequestURI, " ", request.Header.Get("Content-Type"), " ", request.body); request.Header.Get("Weir-Tombstone") != "" {
				actual += "tombstone"
			}
		}
		checkOutcome(t, test.name, actual, test.expected)
	}
}

func TestEnvironmentVariablesAreNeitherTemplatesNorRecordContent(t *testing.T) {
	const secret = `s3cr3t\(.key)-0123456789-0123456789-0123456789`
	t.Setenv("MAPPING_TOKEN", secret)
	httpConfig := legacy.HTTPConfig{Headers: []string{`X-Constant: ${MAPPING_TOKEN}`, `X-Mixed: ${MAPPING_TOKEN}/\(.key)`, `x-mixed: second`}}
	handler, requests := startService(t, httpConfig, mapping.Config{}, 0, "ok")
	if _, err := handler.Handle(t.Context(), worker.Record{Key: []byte("${MAPPING_TOKEN}")}); err != nil {
		t.Fatal(err)
	}
	header := (<-requests).Header
	checkOutcome(t, "headers", fmt.Sprint(header["X-Constant"], header["X-Mixed"]), "["+secret+"] ["+secret+"/${MAPPING_TOKEN} second]")

	httpConfig.Headers = []string{`X-Mixed: ${MAPPING_TOKEN}/\(.key)`}
	for _, config := range []mapping.Config{{RejectWhen: "true"}, {RejectWhen: ".reply.body.error"}, {Result: ".reply.body.id"}} {
		handler, _ = startService(t, httpConfig, config, 0, "bad "+secret)
		actual := formatOutcome(handler.Handle(t.Context(), worker.Record{Key: []byte("k"), Value: []byte("1")}))
		if strings.Contains(actual, "s3cr3t") || !strings.Contains(actual, "bad [hidden]") {
			t.Errorf("the outcome is %q; expected the reply without the secret", actual)
		}
	}
}

func TestInvalidConfigIsAStartupError(t *testing.T) {
	batchHandler := worker.Batch(func(_ context.Context, values []string) ([]string, error) { return values, nil })
	if _, err := mapping.Wrap(batchHandler, mapping.Config{URL: `http://h/\(.key)`}); err == nil {
		t.Error("Wrap accepted a URL template for a batch handler")
	}
	for expected, config := range map[string]mapping.Config{
		`--request: unexpected token "}" at column 5`:      {Request: `{a: }`},
		`--request: .reply does not exist`:                 {Request: `.reply.body`},
		`--result: .result exists only in`:                 {Result: `.result`},
		`--reject-when: the input has no field .error`:     {RejectWhen: `.error`},
		`--http: \(.key): a placeholder is allowed only`:   {URL: `https://user:s3cr3t@\(.key).example/`},
		`--header: host cannot have a placeholder`:         {Headers: []string{`host: \(.key)`}},
		`--header: expected "Name: value"`:                 {Headers: []string{`X-\(.key): s3cr3t`}},
		`--header A: the placeholder at column 8`:          {Headers: []string{`A: s3cr3t \(.key`}},
		`--result-header: weir-source is reserved`:         {ResultHeaders: []string{"weir-source: a"}},
		`choose only one of`:                               {Request: ".", RequestTemplateFile: "a"},
		`--request-template: open`:                         {RequestTemplateFile: "no-such-file"},
		`--request-template: the template is not valid XM`: {RequestTemplateFile: writeFile(t, "a.xml", `{}`)},
		`--request-template: the template is not valid JS`: {RequestTemplateFile: writeFile(t, "a", `id=\(.key)`)},
	} {
		if _, err := mapping.Wrap(echoHandler, config); err == nil || !strings.HasPrefix(err.Error(), expected) || strings.Contains(err.Error(), "s3cr3t") {
			t.Errorf("Wrap returned %v; expected %s, and no secret", err, expected)
		}
	}
}
