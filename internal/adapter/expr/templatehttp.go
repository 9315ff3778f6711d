package expr

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/weirbridge/weir/internal/text"
)

// MaxHTTPValueBytes limits a placeholder's value in a URL or header.
const MaxHTTPValueBytes = 8192

var (
	originPattern = regexp.MustCompile(`^(?i:https?)://[^/?#]+[/?]`)
	// invalidURLBytes must be encoded in advance: if a path has any, net/url encodes it again
	// from its decoded form, in which a placeholder's %2F is a slash.
	invalidURLBytes = regexp.MustCompile(`[^\w.~!$&'()*+,;=:@/?%\[\]-]+`)
)

func (t *Template) prepareURL() error {
	if len(t.placeholders) == 0 {
		return nil
	}
	origin := originPattern.FindString(t.literals[0])
	if origin == "" {
		return fmt.Errorf("%s: a placeholder is allowed only in the path or query, after http://HOST/ or https://HOST/", t.placeholders[0].name)
	}
	t.literals[0] = t.literals[0][len(origin):]
	for i, literal := range t.literals {
		if _, err := url.PathUnescape(literal); err != nil || strings.Contains(literal, "#") {
			return fmt.Errorf("%s: the URL has a fragment or an invalid percent-encoding; write # as %%23 and %% as %%25", t.name)
		}
		t.literals[i] = EncodeURLText(literal)
	}
	t.literals[0] = origin + t.literals[0]
	for i, p := range t.placeholders {
		_, query, isInQuery := strings.Cut(strings.Join(t.literals[:i+1], ""), "?")
		if isInQuery && !strings.Contains(query[strings.LastIndexByte(query, '&')+1:], "=") {
			return fmt.Errorf("%s: a placeholder in the query must be a parameter's value, after NAME=", p.name)
		}
		if p.escape = newScalarEscape(escapePathSegment); isInQuery {
			p.escape = newScalarEscape(escapeURLValue)
		}
	}
	return nil
}

// EncodeURLText returns the constant text of a URL template as it is sent.
func EncodeURLText(literal string) string {
	return invalidURLBytes.ReplaceAllStringFunc(literal, text.PercentEncode)
}

func escapeURLValue(value string) (string, error) {
	return text.PercentEncode(value), checkHTTPValueLength(value)
}

// escapePathSegment refuses values that select another resource: an empty one, and dot segments.
// Some servers decode %2F and %5C, or remove ";parameters", before they resolve dot segments.
func escapePathSegment(value string) (string, error) {
	if strings.Trim(value, `/\`) == "" {
		return "", errors.New("the value is empty or only slashes, which is not allowed in a URL path")
	}
	for segment := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == '/' || r == '\\' }) {
		if name, _, _ := strings.Cut(segment, ";"); name == "." || name == ".." {
			return "", fmt.Errorf("the value has the segment %q, which is not allowed in a URL path", name)
		}
	}
	return escapeURLValue(value)
}

func checkHTTPValueLength(value string) error {
	if len(value) > MaxHTTPValueBytes {
		return fmt.Errorf("the value has %d bytes; the limit in a URL or header is %d", len(value), MaxHTTPValueBytes)
	}
	return nil
}

func (t *Template) prepareHeader() error {
	if !httpguts.ValidHeaderFieldValue(strings.Join(t.literals, "")) {
		return fmt.Errorf("%s: the value has a control character", t.name)
	}
	t.setEscape(newScalarEscape(checkHeaderValue))
	return nil
}

// checkHeaderValue refuses what a header cannot carry, since HTTP has no escape syntax for it.
func checkHeaderValue(value string) (string, error) {
	if !httpguts.ValidHeaderFieldValue(value) || strings.TrimSpace(value) != value {
		return "", errors.New("the value has a control character or surrounding white space, which a header cannot carry; convert it with @uri or @base64")
	}
	return value, checkHTTPValueLength(value)
}
