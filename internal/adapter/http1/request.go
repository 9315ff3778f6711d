package http1

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"

	"golang.org/x/net/http/httpguts"
)

// A Head is a serialized request line and header fields, which any number of requests may share.
type Head struct {
	// encoded lacks Content-Length and the final empty line.
	encoded []byte
	// request has only the method, on which the framing of a response depends.
	request *http.Request
	// needsLength is true if the method has Content-Length even without a body.
	needsLength bool
	// requestsClose is true if the header has "Connection: close".
	requestsClose bool
}

// NewHead serializes the Method, URL, Host and Header of request. If isForProxy is true, the
// request line has an absolute URL.
func NewHead(request *http.Request, isForProxy bool) (*Head, error) {
	bodiless := http.Request{Method: request.Method, URL: request.URL, Host: request.Host, Header: request.Header}
	write := bodiless.Write
	if isForProxy {
		write = bodiless.WriteProxy
	}
	buffer := bytes.NewBuffer(make([]byte, 0, 256))
	if err := write(buffer); err != nil {
		return nil, err
	}
	before, after, hasLength := bytes.Cut(bytes.TrimSuffix(buffer.Bytes(), []byte("\r\n")), []byte("\r\nContent-Length: 0"))
	return &Head{
		encoded: append(before, after...), request: &http.Request{Method: request.Method}, needsLength: hasLength,
		requestsClose: httpguts.HeaderValuesContainsToken(request.Header["Connection"], "close"),
	}, nil
}

// A Field is a header field that is not part of a Head.
type Field struct{ Name, Value string }

// A Request is a Head with the fields and the body of one call.
type Request struct {
	Head *Head
	// Fields are written verbatim: call Validate first.
	Fields []Field
	Body   []byte
}

// Validate returns an error if a field has a character that HTTP forbids, such as a line break.
func (r Request) Validate() error {
	for _, field := range r.Fields {
		if !httpguts.ValidHeaderFieldName(field.Name) || !httpguts.ValidHeaderFieldValue(field.Value) {
			return fmt.Errorf("the header %q has an invalid character", field.Name)
		}
	}
	return nil
}

// appendHeader appends all of the request but its body to buffer.
func (r Request) appendHeader(buffer []byte) []byte {
	buffer = append(buffer, r.Head.encoded...)
	if len(r.Body) > 0 || r.Head.needsLength {
		buffer = append(buffer, "Content-Length: "...)
		buffer = strconv.AppendInt(buffer, int64(len(r.Body)), 10)
		buffer = append(buffer, "\r\n"...)
	}
	for _, field := range r.Fields {
		buffer = append(buffer, field.Name...)
		buffer = append(buffer, ": "...)
		buffer = append(buffer, field.Value...)
		buffer = append(buffer, "\r\n"...)
	}
	return append(buffer, "\r\n"...)
}
