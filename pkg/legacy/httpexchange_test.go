package legacy

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/adapter/middleware"
)

func handleWithExchange(t *testing.T, handler Handler, exchange *middleware.Exchange, value string) string {
	return formatOutcome(handler.Handle(middleware.WithExchange(newTimeoutContext(t, testTimeout), exchange), newRecord(value)))
}

func startServer(t *testing.T, handle http.HandlerFunc) (serverURL string) {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func TestExchangeSetsRequestButNotHost(t *testing.T) {
	t.Parallel()
	serverURL := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, r.Method, " ", r.RequestURI, " ", r.Header["X-Tenant"], r.Header["Content-Type"])
	})
	handler := newHandler(t, HTTP, HTTPConfig{URL: serverURL, Headers: []string{"X-TENANT: static"}})
	for _, test := range []struct {
		exchange middleware.Exchange
		expected string
	}{
		{middleware.Exchange{Method: "PUT", URL: serverURL + "/a%2Fb?c=d", Header: http.Header{"x-tenant": {"acme"}}, ContentType: "application/json"}, "=PUT /a%2Fb?c=d [acme] [application/json]"},
		{middleware.Exchange{}, "=POST / [static] [application/octet-stream]"},
		{middleware.Exchange{URL: startServer(t, echoRequestBody)}, "rejected: the rendered URL is not*"},
		{middleware.Exchange{Method: "GET /"}, "rejected: the rendered method*"},
		{middleware.Exchange{Header: http.Header{"A": {"b\r\nC: d"}}}, "rejected: the rendered header A is not one line*"},
		{middleware.Exchange{Header: http.Header{"host": {"other"}}}, "rejected: the rendered header host*"},
		{middleware.Exchange{Header: http.Header{"Content-Length": {"0"}}}, "rejected: the rendered header Content-Length*"},
	} {
		expectMatch(t, handleWithExchange(t, handler, &test.exchange, "a"), test.expected)
	}
	explicit := newHandler(t, HTTP, HTTPConfig{URL: serverURL, ContentType: DefaultContentType})
	expectMatch(t, handleWithExchange(t, explicit, &middleware.Exchange{ContentType: "application/json"}, "a"), "*[application/octet-stream]")
}

func TestExchangeReceivesReplyForAnyStatus(t *testing.T) {
	t.Parallel()
	body := strings.Repeat("x", 2*maxErrorBody)
	for _, status := range []int{200, 404, 422, 500} {
		handler := newHandlerWithServer(t, HTTPConfig{Statuses: map[int]Outcome{404: Done}}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Code", "7")
			w.WriteHeader(status)
			_, _ = io.WriteString(w, body)
		})
		exchange := &middleware.Exchange{}
		handleWithExchange(t, handler, exchange, "a")
		if !exchange.HasReply || exchange.ReplyStatus != status || exchange.ReplyHeader.Get("X-Code") != "7" || string(exchange.ReplyBody) != body {
			t.Errorf("status %d: the exchange has status %d, header %v and %d bytes", status, exchange.ReplyStatus, exchange.ReplyHeader, len(exchange.ReplyBody))
		}
	}
}

func TestErrorRedactsRenderedCredentials(t *testing.T) {
	t.Parallel()
	serverURL := startServer(t, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.URL.Query().Get("apikey")+" "+r.Header.Get("X-Token"), http.StatusBadRequest)
	})
	exchange := &middleware.Exchange{URL: serverURL + "/1?apikey=s3cret", Header: http.Header{"X-Token": {"t0ken"}}}
	expectMatch(t, handleWithExchange(t, newHandler(t, HTTP, HTTPConfig{URL: serverURL}), exchange, "a"), "rejected: *: [hidden] [hidden]")
	expectMatch(t, exchange.Redactor.Replace(string(exchange.ReplyBody)), "[hidden] [hidden]\n")
}

func TestDryRunMasksSecretsAndSendsNothing(t *testing.T) {
	t.Parallel()
	serverURL := startServer(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("a dry run sent a request to %s", r.URL) })
	handler := newHandler(t, HTTP, HTTPConfig{
		URL: serverURL, Headers: []string{"X-Auth: s3cret-1"}, Secrets: []string{"s3cret-2"},
		OAuth: &OAuthConfig{TokenURL: serverURL + "/token", ClientID: "weir", ClientSecret: "s3cret-3"},
		SOAP:  &SOAPConfig{Action: "urn:quote", Headers: []string{"<Password>s3cret&amp;4</Password>"}},
	})
	trace := &middleware.Trace{DryRun: true}
	exchange := &middleware.Exchange{Trace: trace, URL: serverURL + "/7?id=1234&apikey=s3cret-5", Header: http.Header{"X-Tenant": {"acme s3cret-2"}}}
	expectMatch(t, handleWithExchange(t, handler, exchange, "<quote/>"), "failed: "+middleware.ErrDryRun.Error())
	expectMatch(t, strings.Join(trace.RequestLines, "\n"), "POST "+serverURL+"/7?id=1234&apikey=[hidden]\nAuthorization: Bearer [hidden]\n"+
		"Content-Type: text/xml; charset=utf-8\nIdempotency-Key: g-*\nSOAPAction: \"urn:quote\"\n*X-Auth: [hidden]\nX-Tenant: acme [hidden]")
	expectMatch(t, string(trace.RequestBody), "*<soap:Header><Password>[hidden]</Password></soap:Header><soap:Body><quote/>"+soapSuffix)
}
