package legacy

import (
	"bytes"
	"encoding/json"
	"errors"
	"mime"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var errHTMLPage = errors.New("the body is an HTML page (if that is the expected result, add --header 'Accept: text/html')")

var (
	// prologPattern matches one XML declaration or comment at the start of a document.
	prologPattern = regexp.MustCompile(`(?s)^(<\?[^>]*>|<!--.*?-->)\s*`)
	// doctypePattern matches the start of a complete HTML document.
	doctypePattern = regexp.MustCompile(`(?i)^<!doctype\s+html[\s>]`)
	// firstTagPattern matches the first tag of an error, login or maintenance page.
	// Later tags are ignored, since XML documents have <title> and <body> elements too.
	firstTagPattern = regexp.MustCompile(`(?i)^<(html|head|body|meta|link|title|script|style|center|div|span|font|table|img|h[1-6]|p|b|br|pre)[\s/>]`)
	// markupPattern matches any tag, comment or doctype.
	markupPattern = regexp.MustCompile(`(?i)<(/?[a-z][\w:-]*(\s[^<>]*)?/?>|!--|!doctype)`)
)

// hasHTMLPage reports whether c.body is an HTML page. Content-Type is not sufficient,
// since PHP and Flask label JSON, XML and plain text as text/html by default.
func (c *httpCall) hasHTMLPage(requestBody []byte) bool {
	if bytes.IndexByte(c.body, '<') < 0 {
		return false
	}
	contentType := strings.ToLower(c.replyHeader.Get("Content-Type"))
	isLabelledHTML := strings.Contains(contentType, "html")
	mayBePage := isLabelledHTML || contentType == "" || strings.Contains(contentType, "json")
	if !mayBePage && !strings.HasPrefix(contentType, "text/plain") {
		return false
	}
	body := bytes.TrimLeft(decodeUTF16(c.body, contentType), "\ufeff \t\r\n")
	document := trimProlog(body)
	if doctypePattern.Match(document) || mayBePage && firstTagPattern.Match(document) {
		return true
	}
	return isLabelledHTML && (c.staticHeaders.sendsJSON || json.Valid(requestBody)) && !json.Valid(body) && markupPattern.Match(body)
}

// decodeUTF16 converts body to UTF-8 if its byte order mark or the charset in
// contentType says UTF-16. Otherwise it returns body.
func decodeUTF16(body []byte, contentType string) []byte {
	if body[0] < 0xFE && !strings.Contains(contentType, "utf-16") {
		return body
	}
	byteOrder := unicode.LittleEndian
	if strings.Contains(contentType, "utf-16be") {
		byteOrder = unicode.BigEndian
	}
	decoded, _, _ := transform.Bytes(unicode.UTF16(byteOrder, unicode.UseBOM).NewDecoder(), body) // Invalid input becomes U+FFFD.
	return decoded
}

// trimProlog removes the XML declarations and comments at the start of document.
func trimProlog(document []byte) []byte {
	for {
		match := prologPattern.Find(document)
		if match == nil {
			return document
		}
		document = document[len(match):]
	}
}

// containsHTMLType reports whether a comma-separated list of media types has an
// HTML type that q=0 doesn't exclude.
func containsHTMLType(mediaTypes string) bool {
	for mediaType := range strings.SplitSeq(strings.ToLower(mediaTypes), ",") {
		_, parameters, _ := mime.ParseMediaType(mediaType)
		quality, err := strconv.ParseFloat(parameters["q"], 64)
		if strings.Contains(mediaType, "html") && (err != nil || quality > 0) {
			return true
		}
	}
	return false
}
