package legacy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/weirbridge/weir/internal/adapter/xmljson"
	"github.com/weirbridge/weir/internal/text"
)

// securityFaultCodes are the WS-Security faults that concern the client's credentials, not the
// record. SOAP 1.2 reports them as subcodes of Sender.
var securityFaultCodes = []string{"FailedAuthentication", "InvalidSecurity", "InvalidSecurityToken", "SecurityTokenUnavailable", "UnsupportedSecurityToken"}

// A soapFault is a Fault of either version.
type soapFault struct {
	// codes are the code and its subcodes, without namespace prefixes.
	codes  []string
	reason string
	// detail is nil if the Fault has none.
	detail *xmljson.Element
}

// decodeSOAPResult replaces c.body, of a response whose status means Done, with JSON.
func (c *httpCall) decodeSOAPResult() error {
	if len(bytes.TrimSpace(c.body)) == 0 { // A one-way operation has no envelope.
		c.body = nil
		return nil
	}
	content, fault, err := c.decodeSOAPReply(c.body)
	switch {
	case err != nil:
		return c.newUnusableReplyError(err)
	case fault != nil:
		return c.newFaultError(fault)
	}
	c.body = content
	return nil
}

// decodeSOAPReply returns the content of the Body in document as JSON, or nil if it is empty,
// and its Fault, if any. It also passes the JSON to the steps.
func (c *httpCall) decodeSOAPReply(document []byte) ([]byte, *soapFault, error) {
	contentType := c.replyHeader.Get("Content-Type")
	envelope, err := xmljson.Parse(document, xmljson.Options{Charset: xmljson.GetCharset(contentType), MaxBytes: c.handler.config.MaxReply})
	if err != nil {
		return nil, nil, fmt.Errorf("the body is not a SOAP envelope: %s", c.quoteRedacted(fmt.Sprintf("%v (Content-Type %s)", err, contentType)))
	}
	body := envelope.FindChild("Body")
	if !isEnvelope(envelope) || body == nil {
		return nil, nil, fmt.Errorf("the body is not a SOAP envelope: %s", c.quoteRedacted(string(envelope.Source)))
	}
	var content []byte
	if len(body.Children) > 0 {
		// The Body's own attributes, such as encodingStyle, are not content.
		content = encodeElement(&xmljson.Element{Name: body.Name, Children: body.Children}, c.handler.soap.arrays)
	}
	if c.exchange != nil {
		c.exchange.ReplyBody = content
		c.exchange.ReplyHeader = c.replyHeader.Clone()
		c.exchange.ReplyHeader.Set("Content-Type", "application/json")
	}
	// A Fault in an application's namespace is an ordinary result.
	if fault := body.FindChild("Fault"); fault != nil && (fault.Name.Space == envelope.Name.Space || fault.Name.Space == "") {
		return content, parseFault(fault), nil
	}
	return content, nil, nil
}

func encodeElement(element *xmljson.Element, arrays []string) []byte {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(element.ConvertToValue(arrays)) // Maps, slices and strings always encode.
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}

func parseFault(element *xmljson.Element) *soapFault {
	if code := element.FindChild("faultcode"); code != nil {
		return &soapFault{codes: splitFaultCode(code), reason: element.FindChild("faultstring").GetTrimmedText(), detail: element.FindChild("detail")}
	}
	reason := element.FindChild("Reason") // Some servers omit its Text element.
	fault := &soapFault{reason: cmp.Or(reason.FindChild("Text"), reason).GetTrimmedText(), detail: element.FindChild("Detail")}
	for code := element.FindChild("Code"); code != nil; code = code.FindChild("Subcode") {
		fault.codes = append(fault.codes, splitFaultCode(code.FindChild("Value"))...)
	}
	return fault
}

// splitFaultCode converts a qualified name such as soap:Client.Validation to its dotted parts.
func splitFaultCode(code *xmljson.Element) []string {
	name := code.GetTrimmedText()
	return strings.Split(name[strings.LastIndex(name, ":")+1:], ".")
}

// isCausedByRecord reports whether f is a Client or Sender fault that is not about credentials.
func (f *soapFault) isCausedByRecord() bool {
	return len(f.codes) > 0 && (strings.EqualFold(f.codes[0], "Client") || strings.EqualFold(f.codes[0], "Sender")) &&
		!slices.ContainsFunc(f.codes, func(code string) bool { return slices.Contains(securityFaultCodes, code) })
}

// classifyFault returns the outcome of fault. Status 401, 429 and 503 keep their outcome, since they
// describe the service and not the record. HTTPConfig.Statuses applies to the service's own faults.
func (c *httpCall) classifyFault(fault *soapFault) Outcome {
	configured := c.handler.config.Statuses[c.status]
	switch {
	case c.status == http.StatusUnauthorized, c.status == http.StatusTooManyRequests, c.status == http.StatusServiceUnavailable:
		return c.handler.classifyStatus(c.status)
	case fault.isCausedByRecord():
		return Rejected
	case configured == Rejected, configured == Unavailable:
		return configured
	}
	return Failed
}

// newFaultError puts the reason and the detail, which may include record data, after ": ",
// where text.RedactError truncates logged errors.
func (c *httpCall) newFaultError(fault *soapFault) error {
	description := fault.reason
	if detail := fault.detail; detail != nil && (len(detail.Children) > 0 || detail.GetTrimmedText() != "") {
		description += " " + string(encodeElement(detail, nil))
	}
	code := text.Sanitize(c.quoteRedacted(strings.Join(fault.codes, ".")), 100)
	err := errors.New("SOAP fault " + code + ": " + c.quoteRedacted(description))
	return classifyError(err, c.classifyFault(fault), c.status, c.replyHeader.Get("Retry-After"))
}
