package legacy

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/weirbridge/weir/internal/adapter/xmljson"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/tlsauth"
)

// A SOAPVersion selects the envelope's namespace and the HTTP headers.
type SOAPVersion string

// The SOAP versions.
const (
	SOAP11 SOAPVersion = "1.1"
	SOAP12 SOAPVersion = "1.2"
)

const (
	soap11Namespace = "http://schemas.xmlsoap.org/soap/envelope/"
	soap12Namespace = "http://www.w3.org/2003/05/soap-envelope"
	soapSuffix      = "</soap:Body></soap:Envelope>"
)

// SOAPConfig makes an HTTP handler a SOAP client. A record's value is one XML element, which is
// sent as the Body's content, or a whole Envelope. The result is the content of the reply's
// Body, as JSON. A Client or Sender fault is a rejection, and any other fault is a failure.
type SOAPConfig struct {
	// Action is the operation's soapAction. It may be empty.
	Action string
	// Version defaults to SOAP11.
	Version SOAPVersion
	// Headers are the header blocks, each one XML element, in which the prefix soap is declared.
	// ${NAME} expands to an environment variable, which is escaped, and redacted from errors.
	Headers []string
	// Arrays are the reply's elements that are a JSON array even if they occur once, each
	// "name" or "parent/name". With a parent, the array is empty if the element is absent.
	Arrays []string
}

// A soapCodec holds the parts of a request that are the same for every record.
type soapCodec struct {
	contentType string
	// actionHeader is the value of SOAPAction, or "" in SOAP 1.2.
	actionHeader string
	// prefix is the envelope up to the Body's content. maskedPrefix is prefix without secrets.
	prefix, maskedPrefix []byte
	hasHeaderBlocks      bool
	secrets              secretList
	arrays               []string
}

func newSOAPCodec(config SOAPConfig) (*soapCodec, error) {
	action := strings.Trim(config.Action, `"`)
	if !httpguts.ValidHeaderFieldValue(action) || strings.ContainsAny(action, `"\`) {
		return nil, usage.Errorf("--soap-action: %q is not a URI such as urn:GetQuote", config.Action)
	}
	if err := xmljson.ValidateArrays(config.Arrays); err != nil {
		return nil, usage.Errorf("--xml-array: %v", err)
	}
	codec := &soapCodec{arrays: config.Arrays, hasHeaderBlocks: len(config.Headers) > 0}
	namespace := soap11Namespace
	switch cmp.Or(config.Version, SOAP11) {
	case SOAP11:
		codec.contentType, codec.actionHeader = "text/xml; charset=utf-8", `"`+action+`"`
	case SOAP12:
		namespace, codec.contentType = soap12Namespace, "application/soap+xml; charset=utf-8"
		if action != "" {
			codec.contentType += `; action="` + action + `"`
		}
	default:
		return nil, usage.Errorf("--soap-version must be 1.1 or 1.2, not %q", config.Version)
	}
	header := ""
	for i, template := range config.Headers {
		block, err := codec.expandHeaderBlock(template)
		if err != nil {
			return nil, usage.Errorf("--soap-header number %d %v", i+1, err)
		}
		header += block
	}
	if codec.hasHeaderBlocks {
		header = "<soap:Header>" + header + "</soap:Header>"
	}
	const format = `<?xml version="1.0" encoding="utf-8"?><soap:Envelope xmlns:soap="%s">%s<soap:Body>`
	codec.prefix = fmt.Appendf(nil, format, namespace, header)
	codec.maskedPrefix = fmt.Appendf(nil, format, namespace, codec.secrets.newRedactor().Replace(header))
	return codec, nil
}

// expandHeaderBlock returns template with its variables expanded, and adds its credentials to s.secrets.
func (s *soapCodec) expandHeaderBlock(template string) (string, error) {
	block, err := tlsauth.ExpandSettingFunc(template, func(name, value string) string {
		s.secrets.addNamedValue(name, value)
		s.secrets.addNamedValue(name, escapeXML(value))
		return escapeXML(value)
	})
	if err != nil {
		return "", err
	}
	root, err := xmljson.Parse([]byte(block), xmljson.Options{})
	if err != nil {
		return "", fmt.Errorf("is not one XML element: %w", err)
	}
	s.addElementSecrets(root)
	return string(root.Source), nil
}

// addElementSecrets adds the text of the elements whose names denote a credential.
func (s *soapCodec) addElementSecrets(element *xmljson.Element) {
	if credentialNamePattern.MatchString(element.Name.Local) {
		s.secrets.addCredential(element.GetTrimmedText())
		s.secrets.addCredential(escapeXML(element.GetTrimmedText()))
	}
	for _, child := range element.Children {
		s.addElementSecrets(child)
	}
}

func escapeXML(value string) string {
	var escaped strings.Builder
	_ = xml.EscapeText(&escaped, []byte(value)) // A Builder never fails.
	return escaped.String()
}

// encodeRequest returns the envelope for value. Parsing value first ensures that it cannot
// close the Body or add a header block.
func (s *soapCodec) encodeRequest(value []byte) ([]byte, error) {
	if !xmljson.HasXMLPrefix(value) {
		return nil, errors.New("the SOAP request is not XML; build it with --request-template")
	}
	root, err := xmljson.Parse(value, xmljson.Options{})
	switch {
	case err != nil:
		return nil, fmt.Errorf("the SOAP request is not one XML element: %w", err)
	case !isEnvelope(root):
		return slices.Concat(s.prefix, root.Source, []byte(soapSuffix)), nil
	case s.hasHeaderBlocks:
		return nil, errors.New("the SOAP request is a whole Envelope; with --soap-header it must be only the Body's content")
	}
	return root.Source, nil
}

// maskRequest returns envelope without the secrets of its header blocks.
func (s *soapCodec) maskRequest(envelope []byte) []byte {
	if remainder, found := bytes.CutPrefix(envelope, s.prefix); found {
		return slices.Concat(s.maskedPrefix, remainder)
	}
	return envelope
}

func isEnvelope(element *xmljson.Element) bool {
	return element.Name.Local == "Envelope" && (element.Name.Space == soap11Namespace || element.Name.Space == soap12Namespace)
}
