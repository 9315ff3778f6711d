package try

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sr"
	"github.com/twmb/franz-go/pkg/sr/srfake"

	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

// startEchoService returns the URL of a service that responds with the Authorization header, and its call count.
func startEchoService(t *testing.T) (string, *atomic.Int32) {
	var callCount atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		callCount.Add(1)
		w.WriteHeader(http.StatusUnprocessableEntity)
		_, _ = fmt.Fprint(w, "invalid\x1b[2J ", r.Header.Get("Authorization"))
	}))
	t.Cleanup(server.Close)
	return server.URL, &callCount
}

func TestRequestAndReplyAreShownWithoutSecrets(t *testing.T) {
	t.Parallel()
	url, _ := startEchoService(t)
	output := runTry(t, "a", "--http", url+"/price?key=query-secret", "--header", "Authorization: Bearer header-secret")
	expectSubstrings(t, output, "1: rejected", "request POST "+url+"/price", "Authorization: ", "\n           a\n   reply   422 Unprocessable Entity\n           invalid\\x1b[2J")
	if strings.Contains(output, "-secret") {
		t.Errorf("the output has a secret:\n%s", output)
	}
}

func TestConfigFileVariablesAreHidden(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		http.Error(w, r.URL.Path+" "+r.RequestURI+" "+string(body), http.StatusNotFound)
	}))
	defer server.Close()
	t.Setenv("SERVICE_HOST", server.Listener.Addr().String())
	t.Setenv("WEBHOOK", server.URL+"/hooks/s3cret")
	t.Setenv("CODE", "s3cret/a+b c")
	for config, expected := range map[string]string{
		`http: http://${SERVICE_HOST}/a/${CODE}/b`:                 "POST " + server.URL + "/a/[hidden]/b",
		`http: ${WEBHOOK}/\(.value)`:                               "POST " + server.URL + "/[hidden]/1",
		"http: " + server.URL + "\nrequest: '{code: \"${CODE}\"}'": `HTTP 404 Not Found: / / {"code":"[hidden]"}`,
		"exec: cat\nrequest: '{code: \"${CODE}\"}'":                `result  {"code":"[hidden]"}`,
	} {
		path := filepath.Join(t.TempDir(), "weir.yaml")
		if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
		output := runTry(t, "1", "--config", path)
		if expectSubstrings(t, output, expected); strings.Contains(output, "s3cret") {
			t.Errorf("the output for %q has a secret:\n%s", config, output)
		}
	}
}

func TestTemplateVariablesAreEscapedAndHidden(t *testing.T) {
	bodies := make(chan string, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		bodies <- string(body)
		http.Error(w, string(body), http.StatusBadRequest)
	}))
	defer server.Close()
	t.Setenv("CODE", `s3cret<"\(1)`)
	for template, expected := range map[string]string{
		`<a b="${CODE}">$${CODE}\(.value)</a>`:       `<a b="s3cret&lt;&#34;\(1)">${CODE}1</a>`,
		`{"a": "${CODE}", "b": "$${CODE}\(.value)"}`: `{"a":"s3cret\u003c\"\\(1)","b":"${CODE}1"}`,
	} {
		path := filepath.Join(t.TempDir(), "template")
		if err := os.WriteFile(path, []byte(template), 0o600); err != nil {
			t.Fatal(err)
		}
		output := runTry(t, "1", "--http", server.URL, "--request-template", path)
		if len(bodies) == 0 {
			t.Fatalf("the service was not called:\n%s", output)
		}
		if body := <-bodies; body != expected || strings.Contains(output, "s3cret") {
			t.Errorf("the service received %s; expected %s, and no secret in:\n%s", body, expected, output)
		}
	}
}

func TestDryRunMakesNoCall(t *testing.T) {
	t.Parallel()
	url, callCount := startEchoService(t)
	for _, flags := range [][]string{{"--http", url}, {"--http", url, "--http-batch", "--batch", "2"}, {"--exec", "exit 1"}} {
		expectSubstrings(t, runTry(t, "a\nb\nc", append(flags, "--dry-run")...), "3: not called", "3 of 3 rendered", "error: <nil>")
	}
	if callCount.Load() != 0 {
		t.Errorf("the service got %d calls, expected 0", callCount.Load())
	}
}

func TestFilterOmitsSamples(t *testing.T) {
	t.Parallel()
	expectSubstrings(t, runTry(t, "1\n2", "--simulate", "0", "--filter", ".value > 1"), "2: done", "--filter omits 1 of 2 samples.\n1 of 1 done.")
}

func TestSampleReadsNewestRecordsWithoutGroupOrCall(t *testing.T) {
	t.Parallel()
	broker, registry := testkafka.StartFake(t), srfake.New()
	defer registry.Close()
	registry.SeedSchema("orders-value", 1, 7, sr.Schema{Schema: `{"type":"record","name":"Order","fields":[{"name":"id","type":"int"}]}`})
	topic := broker.NewTopic(1)
	for id := range byte(3) {
		broker.Produce(topic, &kgo.Record{Value: []byte{0, 0, 0, 0, 7, 2 * id}})
	}
	url, callCount := startEchoService(t)
	flags := []string{"--http", url, "--brokers", broker.Address(), "--schema-registry", registry.URL(), "--topic", topic, "--sample", "--count", "2"}
	expectSubstrings(t, runTry(t, "", flags...), "1: not called\n   record  "+topic+":0:1\n   value   {\"id\":1}", topic+":0:2", "2 of 2 rendered")
	expectSubstrings(t, runTry(t, "", append(flags, "--no-dry-run")...), "2: rejected")
	if groups, err := broker.Admin.ListGroups(t.Context()); err != nil || len(groups) > 0 || callCount.Load() != 2 {
		t.Errorf("got groups %v, error %v and %d calls; expected only the 2 calls of --no-dry-run", groups, err, callCount.Load())
	}
}
