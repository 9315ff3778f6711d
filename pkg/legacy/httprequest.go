package legacy

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/weirbridge/weir/internal/adapter/http1"
	"github.com/weirbridge/weir/pkg/worker"
)

// An httpRequest is the request line and the header of one call.
type httpRequest struct {
	method string
	url    *url.URL
	// header is shared with other calls: replace it, and never modify it.
	header http.Header
	// head is the serialization of method, url and header. A change to one of them sets it to nil.
	head *http1.Head
	// fields are sent in addition to header.
	fields []http1.Field
}

// addField adds a field whose name is in neither r.header nor r.fields.
func (r *httpRequest) addField(name, value string) {
	r.fields = append(r.fields, http1.Field{Name: name, Value: value})
}

// setField adds a field in place of those of the same name in any letter case.
func (r *httpRequest) setField(name, value string) {
	if hasHeader(r.header, name) {
		deleteHeader(r.cloneHeader(), name)
	}
	r.fields = slices.DeleteFunc(r.fields, func(field http1.Field) bool { return strings.EqualFold(field.Name, name) })
	r.addField(name, value)
}

// cloneHeader replaces r.header with a copy that the caller may modify, and returns it.
func (r *httpRequest) cloneHeader() http.Header {
	r.header, r.head = maps.Clone(r.header), nil
	return r.header
}

// mergeHeader returns a new header with the contents of r.header and r.fields.
func (r *httpRequest) mergeHeader() http.Header {
	header := r.header.Clone()
	for _, field := range r.fields {
		header[field.Name] = append(header[field.Name], field.Value)
	}
	return header
}

// A traceCarrier is a write-only propagation.TextMapCarrier.
type traceCarrier httpRequest

func (c *traceCarrier) Set(name, value string) {
	(*httpRequest)(c).setField(http.CanonicalHeaderKey(name), value)
}

func (*traceCarrier) Get(string) string { return "" }

func (*traceCarrier) Keys() []string { return nil }

// buildRequest returns a rejection if the record makes the request invalid.
func (c *httpCall) buildRequest(body []byte) (request http1.Request, err error) {
	if c.head == nil {
		c.head, err = c.handler.dialer.newHead(http.Request{Method: c.method, URL: c.url, Host: c.staticHeaders.host, Header: c.header})
	}
	if err == nil {
		request = http1.Request{Head: c.head, Fields: c.fields, Body: body}
		err = request.Validate()
	}
	if err != nil {
		return request, worker.Reject(fmt.Errorf("cannot build the request: %s", c.quoteRedacted(err.Error())))
	}
	return request, nil
}
