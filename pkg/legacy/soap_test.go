package legacy

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/adapter/middleware"
	"github.com/weirbridge/weir/internal/adapter/xmljson"
)

func formatEnvelope(namespace, content string) string {
	return `<e:Envelope xmlns:e="` + namespace + `"><e:Header><id>1</id></e:Header><e:Body e:encodingStyle="urn:style">` + content + `</e:Body></e:Envelope>`
}

func formatFault11(code string) string {
	return formatEnvelope(soap11Namespace, "<e:Fault><faultcode>"+code+"</faultcode><faultstring>no policy</faultstring><detail/></e:Fault>")
}

func formatFault12(code, subcode string) string {
	return formatEnvelope(soap12Namespace, "<e:Fault><e:Code><e:Value>"+code+"</e:Value><e:Subcode><e:Value>"+subcode+"</e:Value></e:Subcode></e:Code>"+
		`<e:Reason><e:Text xml:lang="en">no policy</e:Text></e:Reason><e:Detail><id>7</id></e:Detail></e:Fault>`)
}

func TestSOAPRequest(t *testing.T) {
	t.Parallel()
	send := func(config SOAPConfig, value string) string {
		requests := make(chan string, 1)
		handler := newHandlerWithServer(t, HTTPConfig{SOAP: &config}, func(_ http.ResponseWriter, r *http.Request) {
			requests <- fmt.Sprint(r.Header["Content-Type"], r.Header["Soapaction"], readRequestBody(r))
		})
		if outcome := handleWithExchange(t, handler, &middleware.Exchange{ContentType: "application/xml"}, value); outcome != "no result" {
			return outcome
		}
		return <-requests
	}
	envelope := formatEnvelope(soap11Namespace, "<a/>")
	expectMatch(t, send(SOAPConfig{Action: "urn:a"}, "<?xml version='1.0' encoding='latin1'?>\n<a>\xe9</a>\n"),
		`[text/xml; charset=utf-8] ["urn:a"]<?xml version="1.0" encoding="utf-8"?><soap:Envelope xmlns:soap="`+soap11Namespace+`"><soap:Body><a>é</a>`+soapSuffix)
	expectMatch(t, send(SOAPConfig{Action: "urn:a", Version: SOAP12}, "\ufeff<a/>"),
		`[application/soap+xml; charset=utf-8; action="urn:a"] []*"`+soap12Namespace+`"><soap:Body><a/>`+soapSuffix)
	expectMatch(t, send(SOAPConfig{}, envelope), `[text/xml; charset=utf-8] [""]`+envelope)
	expectMatch(t, send(SOAPConfig{Headers: []string{"<b/>"}}, envelope), "rejected: the SOAP request is a whole Envelope*")
	expectMatch(t, send(SOAPConfig{}, `{"a":1}`), "rejected: the SOAP request is not XML; build it with --request-template")
	expectMatch(t, send(SOAPConfig{}, "<a/></soap:Body><soap:Body>"), "rejected: the SOAP request is not one XML element*")
}

func TestSOAPReplyDeterminesOutcome(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		status         int
		body, expected string
	}{
		{200, formatEnvelope(soap11Namespace, `<q:reply xmlns:q="urn:q"><q:item>a&amp;b</q:item></q:reply>`), `={"reply":{"item":["a&b"]}}`},
		{200, formatEnvelope(soap12Namespace, `<Fault xmlns="urn:q">1</Fault>`), `={"Fault":"1"}`},
		{200, formatEnvelope(soap11Namespace, ""), "no result"},
		{202, "", "no result"},
		{200, "<reply/>", "failed: HTTP 200 OK, but the body is not a SOAP envelope: <reply/>"},
		{200, formatFault11("e:Client")[:100], "failed: HTTP 200 OK, but the body is not a SOAP envelope: *EOF*"},
		{500, formatFault11("e:Client"), "rejected: SOAP fault Client: no policy"},
		{200, formatFault11(" a.b:Client.Policy.Unknown\n"), "rejected: SOAP fault Client.Policy.Unknown: no policy"},
		{500, formatFault11("Client") + strings.Repeat(" ", maxErrorBody), "rejected: *"},
		{500, formatFault11("e:ClientPool"), "failed: *"},
		{500, formatFault11("e:Server.Client"), "failed: SOAP fault Server.Client: no policy"},
		{400, formatFault11("e:Server"), "failed: *"},
		{200, formatFault11("e:MustUnderstand"), "failed: *"},
		{503, formatFault11("e:Server"), "unavailable: SOAP fault Server: no policy"},
		{401, formatFault11("e:Client"), "unavailable: *"},
		{502, formatFault11("e:Server"), "unavailable: *"},
		{502, formatFault11("e:Client"), "rejected: *"},
		{400, formatFault12("e:Sender", "q:Unknown"), `rejected: SOAP fault Sender.Unknown: no policy {"id":"7"}`},
		{400, formatFault12("e:Sender", "wsse:FailedAuthentication"), "failed: *"},
		{500, formatFault12("e:Receiver", "q:Database"), "failed: SOAP fault Receiver.Database: *"},
		{500, formatEnvelope(soap12Namespace, "<e:Fault><e:Reason>down</e:Reason></e:Fault>"), "failed: SOAP fault*: down"},
		{500, "crashed", "failed: HTTP 500 Internal Server Error: crashed"},
	} {
		config := HTTPConfig{SOAP: &SOAPConfig{Arrays: []string{"item"}}, Statuses: map[int]Outcome{502: Unavailable}}
		handler := newHandlerWithServer(t, config, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/xml")
			w.WriteHeader(test.status)
			_, _ = io.WriteString(w, test.body)
		})
		exchange := &middleware.Exchange{Trace: &middleware.Trace{}}
		outcome := handleWithExchange(t, handler, exchange, "<a/>")
		expectMatch(t, outcome, test.expected)
		if string(exchange.Trace.ReplyBody) != test.body || strings.Contains(outcome, "SOAP fault") && !strings.HasPrefix(string(exchange.ReplyBody), `{"Fault":`) {
			t.Errorf("%s: the trace has %.80q and the exchange %.80q; expected the XML and its JSON", outcome, exchange.Trace.ReplyBody, exchange.ReplyBody)
		}
	}
}

func TestSOAPHeaderSecretIsEscapedAndRedacted(t *testing.T) {
	const password = `p<a&s"s`
	t.Setenv("POLICY_LOGIN", password)
	handler := newHandlerWithServer(t, HTTPConfig{SOAP: &SOAPConfig{Headers: []string{"<Login>${POLICY_LOGIN}$${TEXT}</Login>"}}}, func(w http.ResponseWriter, r *http.Request) {
		envelope, err := xmljson.Parse([]byte(readRequestBody(r)), xmljson.Options{})
		if actual := envelope.FindChild("Header").FindChild("Login").GetTrimmedText(); actual != password+"${TEXT}" {
			t.Errorf("the server received %q with error %v; expected %q and ${TEXT}", actual, err, password)
		}
		_, _ = io.WriteString(w, strings.Replace(formatFault11("Server"), "<detail/>", "<detail>"+escapeXML(password)+"</detail>", 1))
	})
	expectMatch(t, handleRecord(t, handler, newRecord("<a/>")), `failed: SOAP fault Server: no policy "[hidden]"`)
}
