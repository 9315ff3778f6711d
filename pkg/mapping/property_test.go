package mapping_test

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/mapping"
	"github.com/weirbridge/weir/pkg/worker"
)

var syntaxFragments = []string{
	"", ".", "..", "/", `\`, "?", "#", "&", "=", "+", ";", "@", ":", "%", "%2F", "%2e", " ", "\t", "\r", "\n", "\r\nX-Added: 1", "\x00", "\x7f",
	`"`, "'", "<", ">", "]]", "]]>", "</a>", "<!--", "&amp;", "&#0;", "{", "}", ",", `\u0041`, `\(.key)`, "${HOME}", "null", "1e5", "007",
	"é", "😀", "\u0085", "\u2028", "\ufeff", "\ufffd", "\uffff", "\xff", "\xed\xa0\x80", "a", "Z",
}

// checkProperty passes seeded random strings through handler, as the header "h" and, after a
// letter, as the key and the value. Each must be rejected for a reason that mayReject accepts, or
// else parseRequest must return it in every element.
func checkProperty(t *testing.T, handler worker.Handler, requests chan receivedRequest, mayReject func(string) bool, parseRequest func(receivedRequest) ([]string, error)) {
	t.Helper()
	random, caseCount := rand.New(rand.NewPCG(14, 1)), 150
	if testtool.IsLong() {
		caseCount = 2000
	}
	for range caseCount {
		content := ""
		for range 1 + random.IntN(4) {
			if random.IntN(8) == 0 {
				content += string([]byte{byte(random.Uint32())})
			} else {
				content += syntaxFragments[random.IntN(len(syntaxFragments))]
			}
		}
		record := worker.Record{Key: []byte("x" + content), Value: []byte("x" + content), Headers: []worker.Header{{Key: "h", Value: []byte(content)}}}
		if _, err := handler.Handle(t.Context(), record); err != nil {
			if !errors.Is(err, worker.ErrRejected) || !mayReject(content) || len(requests) > 0 {
				t.Fatalf("%q gave %v, with %d requests", content, err, len(requests))
			}
			continue
		}
		request := <-requests
		expected := []string{content, "x" + content, "x" + content}
		if actual, err := parseRequest(request); err != nil || !reflect.DeepEqual(actual, expected) {
			t.Fatalf("%s with body %q was parsed as %q, %v; expected %q", request.RequestURI, request.body, actual, err, expected)
		}
	}
}

func TestAnyContentSurvivesAURLPathOrIsRejected(t *testing.T) {
	handler, requests := startService(t, legacy.HTTPConfig{URL: `/é é/\(.headers.h)/\(.key)/\(.value)`}, mapping.Config{}, 0, "ok")
	mayReject := func(content string) bool { return strings.Trim(content, `/\`) == "" || strings.Contains(content, ".") }
	checkProperty(t, handler, requests, mayReject, func(request receivedRequest) (segments []string, err error) {
		// Resolving dot segments, before or after decoding, must not change the path.
		base := &url.URL{Path: "/"}
		if base.ResolveReference(&url.URL{Path: request.URL.Path}).Path != request.URL.Path || request.URL.RawQuery != "" {
			return nil, errors.New("the URL has a dot segment or a query")
		}
		for _, segment := range strings.Split(request.RequestURI, "/")[2:] {
			decoded, err := url.PathUnescape(segment)
			if err != nil || segment == "" {
				return nil, fmt.Errorf("invalid segment %q", segment)
			}
			segments = append(segments, decoded)
		}
		return segments, nil
	})
}

func TestAnyContentSurvivesAURLQuery(t *testing.T) {
	handler, requests := startService(t, legacy.HTTPConfig{URL: `?h=\(.headers.h)&k=\(.key)&v=\(.value)`}, mapping.Config{}, 0, "ok")
	checkProperty(t, handler, requests, func(string) bool { return false }, func(request receivedRequest) ([]string, error) {
		query, err := url.ParseQuery(request.URL.RawQuery)
		if len(query) != 3 {
			return nil, errors.New("expected 3 parameters")
		}
		return append(append(query["h"], query["k"]...), query["v"]...), err
	})
}

func isControl(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }

func TestAnyContentSurvivesAHeaderOrIsRejected(t *testing.T) {
	httpConfig := legacy.HTTPConfig{Headers: []string{`X-H: \(.headers.h)`, `X-K: \(.key)`, `X-V: \(.value)`}}
	handler, requests := startService(t, httpConfig, mapping.Config{}, 0, "ok")
	mayReject := func(content string) bool {
		return strings.ContainsFunc(content, isControl) || strings.TrimSpace(content) != content
	}
	checkProperty(t, handler, requests, mayReject, func(request receivedRequest) ([]string, error) {
		header := request.Header
		return append(append(append(header["X-Added"], header["X-H"]...), header["X-K"]...), header["X-V"]...), nil
	})
}

func TestAnyContentSurvivesJSONOrIsRejected(t *testing.T) {
	config := mapping.Config{RequestTemplateFile: writeFile(t, "a.json", `["\(.headers.h)", \(.key), "\(.value)"]`)}
	handler, requests := startService(t, legacy.HTTPConfig{}, config, 0, "ok")
	checkProperty(t, handler, requests, func(content string) bool { return !utf8.ValidString(content) }, func(request receivedRequest) (elements []string, err error) {
		err = json.Unmarshal([]byte(request.body), &elements)
		return elements, err
	})
}

func TestAnyContentSurvivesXMLOrIsRejected(t *testing.T) {
	mayReject := func(content string) bool {
		return !utf8.ValidString(content) || strings.ContainsFunc(content, func(r rune) bool { return r < ' ' && !strings.ContainsRune("\t\r\n", r) || r == 0xFFFF })
	}
	for _, source := range []string{
		`<r><a>\(.headers.h)</a><a>\(.key)</a>\(.value | @xml "<a>\(.)</a>")</r>`,
		`<r><a b="\(.headers.h)"/><a b='\(.key)'/>\(.value | @xml "<a b=\"\(.)\"/>")</r>`,
	} {
		handler, requests := startService(t, legacy.HTTPConfig{}, mapping.Config{RequestTemplateFile: writeFile(t, "a.xml", source)}, 0, "ok")
		checkProperty(t, handler, requests, mayReject, func(request receivedRequest) (values []string, err error) {
			var root struct {
				Children []struct {
					Text       string     `xml:",chardata"`
					Attributes []xml.Attr `xml:",any,attr"`
				} `xml:",any"`
			}
			err = xml.Unmarshal([]byte(request.body), &root)
			for _, child := range root.Children {
				if len(child.Attributes) == 0 {
					values = append(values, child.Text)
				}
				for _, attribute := range child.Attributes {
					values = append(values, attribute.Value+child.Text)
				}
			}
			return values, err
		})
	}
}
