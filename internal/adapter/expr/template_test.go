package expr

import (
	"strings"
	"testing"
)

func TestTemplates(t *testing.T) {
	const value = `{"s":"a/b &\"<","n":30.50,"o":{"k":[1]},"items":[{"id":"<1","tags":["x","y"]},{"id":2,"tags":[]}]}`
	for _, test := range []struct {
		context          Context
		source, expected string
	}{
		{Text, `\(.value.s)\(")" + (1 | tostring))\("\((2))")`, `a/b &"<)12`},
		{Text, `a \(.value.missing)`, `error: \(.value.missing): the value is null`},
		{Text, `\(.value.o)`, `error: the value is an object`},
		{Text, `\(.value.items[].id)`, `error: several outputs`},
		{Text, `ab\(.value`, `error: at column 3 is invalid: it has no closing parenthesis`},
		{Text, `\(.value +) \(1)`, `error: unexpected token ")"`},
		{URL, `http://h/é x/\(.value.s)?q=\(.value.s)&n=\(.value.n)`, `http://h/%C3%A9%20x/a%2Fb%20%26%22%3C?q=a%2Fb%20%26%22%3C&n=30.50`},
		{URL, `http://h?q=\("")`, `http://h?q=`},
		{URL, `http://h/\("")`, `error: the value is empty`},
		{URL, `http://h/\("..")`, `error: the segment ".."`},
		{URL, `http://h/\("a/..;x/b")`, `error: the segment ".."`},
		{URL, `http://h/\("x" * 8193)`, `error: the limit in a URL or header is 8192`},
		{URL, `\(.key)://h/`, `error: only in the path or query`},
		{URL, `http://\(.key)/`, `error: only in the path or query`},
		{URL, `http://h\(.key)`, `error: only in the path or query`},
		{URL, `http://h:\(.key)/`, `error: only in the path or query`},
		{URL, `http://h/?a=1&\(.key)=1`, `error: must be a parameter's value`},
		{URL, `http://h/%2\(.key)`, `error: invalid percent-encoding`},
		{Header, `id \(.value.s)`, `id a/b &"<`},
		{Header, `\("a\r\nB: c")`, `error: control character`},
		{Header, `\("a\u0085")`, `error: surrounding white space`},
		{JSON, `{"a":"\\(x) \(.value.s)","b":\(.value.o),"c":[\(.value.n)]}`, `{"a":"\\(x) a/b &\"<","b":{"k":[1]},"c":[30.50]}`},
		{JSON, `{"\(.key)" : 1}`, `error: not allowed in an object's key`},
		{JSON, "{\n\"a\":1\\(.key)}", `error: not valid JSON at line 2`},
		{JSON, `"\u00\(.key)1"`, `error: not valid JSON`},
		{JSON, `[\(null)]`, `error: the value is null`},
		{XML, `<a x="1>" b='\(.value.s)' c="\(1)"><!-- < --><![CDATA[<]]>\(.value.s)</a>`, `<a x="1>" b='a/b &amp;&#34;&lt;' c="1"><!-- < --><![CDATA[<]]>a/b &amp;"&lt;</a>`},
		{XML, `<?xml version="1.0" encoding="ISO-8859-1"?><a>\("é")</a>`, `<?xml version="1.0" encoding="ISO-8859-1"?><a>&#233;</a>`},
		{XML, `<a>\(.value.items[] | @xml "<i id=\"\(.id)\">\(.tags[] | @xml "<t>\(.)</t>")</i>")</a>`, `<a><i id="&lt;1"><t>x</t><t>y</t></i><i id="2"></i></a>`},
		{XML, `<a>\(.value.missing // empty | @xml "<b/>")\(@xml "<c>\("<")</c>")</a>`, `<a><c>&lt;</c></a>`},
		{XML, `<a>\(@xml "<b>")</a>`, `error: not valid XML`},
		{XML, `<a>\("\u0001")</a>`, `error: U+0001`},
		{XML, `<a>&\(.key);</a>`, `error: not valid XML`},
		{XML, `<a/>\(.key)`, `error: not valid XML`},
		{XML, `<\(.key)/>`, `error: only in an element's text`},
		{XML, `<a b=\(.key)/>`, `error: only in an element's text`},
		{XML, `<a xmlns:b="\(.key)"/>`, `error: only in an element's text`},
		{XML, `<a><!-- > \(.key) --></a>`, `error: only in an element's text`},
		{XML, `<a><![CDATA[<b c="\(.key)"/>]]></a>`, `error: only in an element's text`},
	} {
		var actual string
		template, err := CompileTemplate("--test", test.source, test.context, nil)
		if err == nil {
			actual, err = template.Render(&Input{Value: []byte(value)})
		}
		if err != nil {
			actual = err.Error()
		}
		checkOutput(t, test.source, actual, test.expected)
	}
}

func TestFragmentTextIsExpandedLikeTemplateText(t *testing.T) {
	expand := func(text string) (string, error) { return strings.ReplaceAll(text, "${A}", "&lt;"), nil }
	template, err := CompileTemplate("--test", `<a>\(.value[] | @xml "<b>${A}\(.)</b>")</a>`, XML, expand)
	if err != nil {
		t.Fatal(err)
	}
	const expected = "<a><b>&lt;1</b></a>"
	if actual, err := template.Render(&Input{Value: []byte("[1]")}); actual != expected {
		t.Errorf("got %q (error %v); expected %s", actual, err, expected)
	}
}
