package xmljson

import (
	"encoding/json"
	"strings"
	"testing"
)

func TestDecode(t *testing.T) {
	const xsi = ` xmlns:i="http://www.w3.org/2001/XMLSchema-instance"`
	for _, test := range []struct {
		name, document string
		options        Options
		expected       string
	}{
		{"local names", `<p:a xmlns:p="urn:p" xmlns="urn:q"> <b> 007 </b> <p:c/> </p:a>`, Options{}, `{"a":{"b":" 007 ","c":""}}`},
		{"attributes", `<a id="1" xmlns:p="urn:p" p:id="2"><b unit="kg">30.50</b></a>`, Options{}, `{"a":{"@id":"1","@{urn:p}id":"2","b":{"#text":"30.50","@unit":"kg"}}}`},
		{"xsi", `<a` + xsi + `><b i:nil="true"/><c i:nil="false" i:type="int">1</c><d nil="true"/></a>`, Options{}, `{"a":{"b":null,"c":"1","d":{"@nil":"true"}}}`},
		{"repeated nil", `<a` + xsi + `><b i:nil="1"/><b>x</b><b/></a>`, Options{}, `{"a":{"b":[null,"x",""]}}`},
		{"declared array", `<a><b>1</b><c><b>2</b><b>3</b></c></a>`, Options{Arrays: []string{"b"}}, `{"a":{"b":["1"],"c":{"b":["2","3"]}}}`},
		{"array with parent", `<a><b>1</b><c/><d><b>2</b></d></a>`, Options{Arrays: []string{"c/b", "d/b"}}, `{"a":{"b":"1","c":{"b":[]},"d":{"b":["2"]}}}`},
		{"CDATA and comments", `<!-- c --><a>x<!-- c --><![CDATA["y"]]>&#233;</a>` + "\n", Options{}, `{"a":"x\"y\"é"}`},
		{"declared charset", "<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>", Options{}, `{"a":"é"}`},
		{"transport charset", "<?xml version='1.0' encoding='ISO-8859-1'?><a>\xe9</a>", Options{Charset: GetCharset("text/xml; charset=latin1")}, `{"a":"é"}`},
		{"UTF-8 byte order mark", "\ufeff<a>é</a>", Options{Charset: "latin1"}, `{"a":"é"}`},
		{"UTF-16", "\xff\xfe<\x00a\x00>\x00\xe9\x00<\x00/\x00a\x00>\x00", Options{}, `{"a":"é"}`},
		{"UTF-8 declared as UTF-16", `<?xml version="1.0" encoding="utf-16"?><a>é</a>`, Options{}, `{"a":"é"}`},
	} {
		value, err := Decode([]byte(test.document), test.options)
		if actual, _ := json.Marshal(value); err != nil || string(actual) != test.expected {
			t.Errorf("%s: Decode returned %s and %v; expected %s", test.name, actual, err, test.expected)
		}
		if !HasXMLPrefix([]byte(test.document)) {
			t.Errorf("%s: HasXMLPrefix returned false", test.name)
		}
	}
}

func TestDecodeRefusesInvalidDocuments(t *testing.T) {
	for _, test := range []struct{ document, expected string }{
		{"", "no root element"},
		{"text", "text outside"},
		{"<a/><b/>", "more than one root"},
		{"<a><b>", "unexpected EOF"},
		{"<a>\xe9</a>", "invalid UTF-8"},
		{`<?xml version="1.0" encoding="unknown"?><a/>`, "unsupported charset"},
		{`<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>`, "invalid character entity"},
		{strings.Repeat("<a>", 100_000), "levels deep"},
		{"<a>" + strings.Repeat("<b/>", MaxNodes), "elements and attributes"},
		{strings.Repeat(" ", DefaultMaxBytes+1), "the limit is"},
	} {
		if _, err := Decode([]byte(test.document), Options{}); err == nil || !strings.Contains(err.Error(), test.expected) {
			t.Errorf("Decode(%.40q) returned %v; expected an error with %q", test.document, err, test.expected)
		}
	}
}

func TestValidateArrays(t *testing.T) {
	for array, isValid := range map[string]bool{"item": true, "items/item": true, "": false, "p:item": false, "a/b/c": false, ".a": false} {
		if err := ValidateArrays([]string{array}); (err == nil) != isValid {
			t.Errorf("ValidateArrays(%q) returned %v; expected valid to be %t", array, err, isValid)
		}
	}
}
