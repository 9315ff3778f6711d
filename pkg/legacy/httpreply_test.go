package legacy

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/pkg/worker"
)

// startPythonServer returns a function that sends r to Python's http.server. The name
// and value pairs in query configure the response.
func startPythonServer(t *testing.T) func(config HTTPConfig, r worker.Record, query ...string) string {
	address := startServerProcess(t, "python3", "testdata/server.py").address
	return func(config HTTPConfig, r worker.Record, query ...string) string {
		values := url.Values{}
		for i := 0; i < len(query); i += 2 {
			values.Set(query[i], query[i+1])
		}
		config.URL = "http://" + address + "/?" + values.Encode()
		return handleRecord(t, newHandler(t, HTTP, config), r)
	}
}

func newTombstone() worker.Record {
	r := newRecord("")
	r.Value = nil
	return r
}

func TestAcknowledgementForwardsOnlyTombstones(t *testing.T) {
	t.Parallel()
	sendRecord := startPythonServer(t)
	for _, batch := range []bool{false, true} {
		config := HTTPConfig{Method: http.MethodDelete, Batch: batch, Statuses: map[int]Outcome{404: Done}}
		for _, status := range []string{"201", "202", "204", "404"} {
			expectMatch(t, status+sendRecord(config, newTombstone(), "status", status), status+"tombstone")
			expectMatch(t, status+sendRecord(config, newRecord("a"), "status", status), status+"no result")
		}
	}
	expectMatch(t, sendRecord(HTTPConfig{}, newRecord("a"), "status", "202", "body", "\r\n"), "no result")
	expectMatch(t, sendRecord(HTTPConfig{}, newRecord("a"), "status", "202", "body", "job 7"), "=job 7")
	expectMatch(t, sendRecord(HTTPConfig{}, newRecord("a"), "status", "200"), "=")
}

func TestTombstoneHeaderDeterminesResultOf204(t *testing.T) {
	t.Parallel()
	handler := newHandlerWithServer(t, HTTPConfig{}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Weir-Tombstone", fmt.Sprint(r.Header.Get("Weir-Tombstone") == ""))
		w.WriteHeader(http.StatusNoContent)
	})
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "tombstone")
	expectMatch(t, handleRecord(t, handler, newTombstone()), "no result")
}

// startBatchServer returns a function that sends r as a batch of one, to a server that
// responds with r's id followed by the JSON in fields.
func startBatchServer(t *testing.T) func(r worker.Record, fields string) ([]worker.Result, error) {
	handler := newHandlerWithServer(t, HTTPConfig{Batch: true}, func(w http.ResponseWriter, r *http.Request) {
		var items []struct{ ID, Key string }
		_ = json.NewDecoder(r.Body).Decode(&items)
		_, _ = fmt.Fprintf(w, `[{"id":%q,%s}]`, items[0].ID, items[0].Key)
	})
	return func(r worker.Record, fields string) ([]worker.Result, error) {
		r.Key = []byte(fields)
		return handler.Handle(t.Context(), r)
	}
}

func TestBatchItemAcknowledgementForwardsOnlyTombstones(t *testing.T) {
	t.Parallel()
	sendRecord := startBatchServer(t)
	for _, fields := range []string{`"status":204`, `"status":202`, `"status":202,"value":""`} {
		expectMatch(t, formatOutcome(sendRecord(newTombstone(), fields)), "tombstone")
		expectMatch(t, formatOutcome(sendRecord(newRecord("a"), fields)), "no result")
	}
	expectMatch(t, formatOutcome(sendRecord(newRecord("a"), `"status":202,"value":"job 7"`)), "=job 7")
	expectMatch(t, formatOutcome(sendRecord(newRecord("a"), `"status":500,"error":"ORA-00060"`)), "failed: HTTP 500 Internal Server Error: ORA-00060")
}

func TestContentEncodingIsDecodedWithinMaxReply(t *testing.T) {
	t.Parallel()
	sendRecord := startPythonServer(t)
	for _, encoding := range []string{"gzip", "deflate", "identity", "UTF-8"} {
		expectMatch(t, sendRecord(HTTPConfig{}, newRecord("a"), "encoding", encoding, "body", "result"), "=result")
		r := newRecord("a")
		expectMatch(t, sendRecord(HTTPConfig{Batch: true}, r, "encoding", encoding, "body", fmt.Sprintf(`[{"id":%q,"value":"result"}]`, r.IdempotencyKey())), "=result")
	}
	limitedConfig := HTTPConfig{MaxReply: 1000}
	expectMatch(t, sendRecord(limitedConfig, newRecord("a"), "encoding", "gzip", "body", "x", "repeat", "1000"), "="+strings.Repeat("x", 1000))
	expectMatch(t, sendRecord(limitedConfig, newRecord("a"), "encoding", "gzip", "body", "x", "repeat", "1001"), "failed: *longer than 1000 bytes*")
	expectMatch(t, sendRecord(HTTPConfig{}, newRecord("a"), "encoding", "br", "body", "x"), `failed: *Content-Encoding*"br"*`)
	expectMatch(t, sendRecord(HTTPConfig{}, newRecord("a"), "encoding", "x-gzip", "body", "not compressed"), "failed: *invalid header")
	expectMatch(t, sendRecord(HTTPConfig{}, newRecord("a"), "encoding", "gzip", "status", "422", "body", "ab ", "repeat", "2"), "rejected: HTTP 422 *: ab ab")
}

func TestHTMLPageFailsUnlessExpected(t *testing.T) {
	t.Parallel()
	sendRecord := startPythonServer(t)
	for _, page := range []string{
		"<!DOCTYPE html>\n<title>Maintenance</title>", "\ufeff\r\n<HTML lang=en>", "<h1>Back soon</h1>", "<br />\n<b>Fatal error</b>",
		`<?xml version="1.0"?><!-- generated --><html xmlns="http://www.w3.org/1999/xhtml">`,
	} {
		for _, config := range []HTTPConfig{{}, {ContentType: "application/json"}, {Batch: true}} {
			expectMatch(t, sendRecord(config, newRecord(`{"sku":7}`), "type", "text/html; charset=utf-8", "body", page), "failed: HTTP 200 OK, but the body is an HTML page*Accept: text/html*")
		}
		for _, config := range []HTTPConfig{{Headers: []string{"accept: text/html"}}, {ContentType: "text/html"}} {
			expectMatch(t, sendRecord(config, newRecord("a"), "type", "text/html", "body", page), "="+page)
		}
	}
	for _, contentType := range []string{"", "application/json", "application/xhtml+xml"} {
		expectMatch(t, sendRecord(HTTPConfig{}, newRecord("a"), "type", contentType, "body", "<html>"), "failed: *HTML page*")
	}
	// PHP and Flask label every response text/html by default.
	for _, result := range []string{`{"note":"<html>"}`, "OK", `<?xml version="1.0"?><price><title>a</title></price>`} {
		expectMatch(t, sendRecord(HTTPConfig{}, newRecord("a"), "type", "text/html", "body", result), "="+result)
	}
}

func TestTruncatedJSONWithoutLengthFails(t *testing.T) {
	t.Parallel()
	sendRecord := startPythonServer(t)
	for body, expected := range map[string]string{`{"cents":25`: "failed: *truncated*", `{"cents":250}`: `={"cents":250}`, "{}\n{}": "={}\n{}", "OK": "=OK"} {
		expectMatch(t, sendRecord(HTTPConfig{}, newRecord("a"), "type", "application/json", "length", "no", "body", body), expected)
	}
}

func TestErrorQuotesRedactedBodyOutsideLogs(t *testing.T) {
	t.Parallel()
	headers := []string{"x-api-key: a/b+c/d", "X-Pin: 917", "Authorization: Basic bWU6cHcx", "X-Version: 2"} // The Basic credential decodes to me:pw1.
	handler := newHandlerWithServer(t, HTTPConfig{Headers: headers}, func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusInternalServerError)
		_, _ = io.WriteString(w, `ORA-00060 in v2 a/b+c/d a\/b+c\/d a%2Fb%2Bc%2Fd 917 pw1 `+strings.Repeat("x", 600))
	})
	_, err := handler.Handle(t.Context(), newRecord("a"))
	expectMatch(t, formatOutcome(nil, err), "failed: HTTP 500 Internal Server Error: ORA-00060 in v2 [hidden] [hidden] [hidden] [hidden] [hidden] xxx*")
	expectMatch(t, text.RedactError(err.Error()), "HTTP 500 Internal Server Error")
	if length := len(err.Error()); length > len("HTTP 500 Internal Server Error: ")+512 {
		t.Errorf("the error has %d bytes, expected at most 512 of the body", length)
	}
}

func TestHTMLResponseToJSONRequestFails(t *testing.T) {
	t.Parallel()
	sendRecord := startPythonServer(t)
	const failure = "failed: HTTP 200 OK, but the body is an HTML page*"
	for _, page := range []string{"<main>Maintenance</main>", "Notice: undefined index\n<html><body>", "<!--" + strings.Repeat("x", 5000) + "--><html>"} {
		expectMatch(t, sendRecord(HTTPConfig{}, newRecord(`{"sku":7}`), "type", "text/html", "body", page), failure)
		expectMatch(t, sendRecord(HTTPConfig{ContentType: "application/json"}, newRecord("a"), "type", "text/html", "body", page), failure)
	}
	for _, result := range []string{`{"note":"<html>"}`, "\ufeff" + `["<b>"]`, "OK", "1 < 2", "Ada <ada@example.com>"} {
		expectMatch(t, sendRecord(HTTPConfig{}, newRecord(`{"sku":7}`), "type", "text/html", "body", result), "="+result)
	}
}

func TestHTMLPageIsDetectedForAnyRequest(t *testing.T) {
	t.Parallel()
	for _, testCase := range []struct{ accept, contentType, body, expected string }{
		{"*/*", "text/html", "<!--" + strings.Repeat("x", 5000) + "--><html>", "failed: *HTML page*"},
		{"*/*", "text/html", "\xff\xfe<\x00p\x00>\x00", "failed: *HTML page*"},
		{"*/*", "text/html; charset=UTF-16LE", "<\x00p\x00>\x00", "failed: *HTML page*"},
		{"*/*", "text/html; charset=UTF-16BE", "\x00<\x00p\x00>", "failed: *HTML page*"},
		{"*/*", "text/plain", "<!DOCTYPE html><html>", "failed: *HTML page*"},
		{"*/*", "text/plain", "<b>bold</b>", "=<b>bold</b>"},
		{"*/*", "text/html", "<!-- a --><price><!-- b --><p>", "=<!-- a --><price>*"},
		{"application/json, text/html;q=0", "text/html", "<html>", "failed: *HTML page*"},
		{"text/html; Q=0.000", "text/html", "<html>", "failed: *HTML page*"},
		{"application/json, text/html;q=0.1", "text/html", "<html>", "=<html>"},
	} {
		handler := newHandlerWithServer(t, HTTPConfig{Headers: []string{"Accept: " + testCase.accept}}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", testCase.contentType)
			_, _ = io.WriteString(w, testCase.body)
		})
		expectMatch(t, handleRecord(t, handler, newRecord("a")), testCase.expected)
	}
}
