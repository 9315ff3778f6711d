package registry

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
	"github.com/weirbridge/weir/internal/text"
)

// A jsonSchema is a JSON Schema's references, then its own source. It is compiled only for
// encoding, because a payload is already JSON.
type jsonSchema []schemaSource

func (jsonSchema) appendJSON(buffer []byte, f frame) ([]byte, error) {
	return append(buffer, f.payload...), checkJSON(f.payload)
}

// Load implements jsonschema.URLLoader with the references alone, so that a schema cannot read
// a file or a URL.
func (s jsonSchema) Load(url string) (any, error) {
	var match schemaSource
	for _, source := range s {
		if len(source.name) > len(match.name) && (url == source.name || strings.HasSuffix(url, path.Clean("/"+source.name))) {
			match = source
		}
	}
	if match.name == "" {
		return nil, errors.New("it is not among the schema's references")
	}
	return jsonschema.UnmarshalJSON(strings.NewReader(match.text))
}

func (s jsonSchema) newEncodeFunc(messageName string) (encodeFunc, error) {
	if messageName != "" {
		return nil, errNotProtobuf
	}
	const rootURL = "registry://schemas/weir-root"
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft7)
	compiler.UseLoader(s)
	definition, err := jsonschema.UnmarshalJSON(strings.NewReader(s[len(s)-1].text))
	if err == nil {
		err = compiler.AddResource(rootURL, definition)
	}
	if err != nil {
		return nil, err
	}
	compiled, err := compiler.Compile(rootURL)
	if err != nil {
		return nil, err
	}
	return func(buffer []byte, root jsondoc.Value) ([]byte, error) {
		return append(buffer, root.Document.Source()...), validateJSON(compiled, root.Document)
	}, nil
}

func validateJSON(compiled *jsonschema.Schema, d *jsondoc.Document) error {
	for index := range d.CountTokens() {
		if value := (jsondoc.Value{Document: d, Index: index}); value.Kind() == jsondoc.Number { // The validator expands exponents.
			if _, err := readDecimal(value); err != nil {
				return err
			}
		}
	}
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(d.Source()))
	if err == nil {
		err = compiled.Validate(value)
	}
	violation, ok := errors.AsType[*jsonschema.ValidationError](err)
	if !ok {
		return err
	}
	for len(violation.Causes) > 0 {
		violation = violation.Causes[0]
	}
	return fmt.Errorf("%s", text.Sanitize(violation.Error(), 500))
}
