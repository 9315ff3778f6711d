package registry

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/weirbridge/weir/internal/adapter/jsondoc"
)

type avroKind uint8

const (
	avroNull avroKind = iota
	avroBoolean
	avroInt
	avroLong
	avroFloat
	avroDouble
	avroBytes
	avroString
	avroFixed
	avroEnum
	avroArray
	avroMap
	avroRecord
	avroUnion
)

var avroPrimitives = map[string]avroKind{
	"null": avroNull, "boolean": avroBoolean, "int": avroInt, "long": avroLong,
	"float": avroFloat, "double": avroDouble, "bytes": avroBytes, "string": avroString,
}

// An avroType is a compiled Avro schema. Named types may form cycles.
type avroType struct {
	kind avroKind
	// name is a named type's full name, or else the type's keyword. It is the tag in a union.
	name string

	timeFormat        *timeFormat
	isUUID, isDecimal bool
	precision, scale  int

	size     int            // size is a fixed's byte count.
	symbols  []string       // symbols are an enum's, as JSON strings.
	element  *avroType      // element is an array's item or a map's value.
	fields   []avroField    // fields are a record's.
	branches []avroBranch   // branches are a union's.
	indexes  map[string]int // indexes maps the names of symbols, fields or tagged branches.
	// encodeOrder lists a union's branch indexes, exact number types first.
	encodeOrder []int
}

type avroField struct {
	name, jsonKey string
	fieldType     *avroType
	defaultValue  *jsondoc.Document // defaultValue is nil if the field has none.
}

type avroBranch struct {
	*avroType
	// jsonKey is set if JSON alone would not identify the branch, which is then written as {"name": value}.
	jsonKey string
}

// getJSONKind returns the JSON type to which t is decoded. t must not be a union.
func (t *avroType) getJSONKind() jsondoc.Kind {
	switch {
	case t.kind == avroNull:
		return jsondoc.Null
	case t.kind == avroBoolean:
		return jsondoc.Boolean
	case t.kind == avroArray:
		return jsondoc.Array
	case t.kind == avroMap || t.kind == avroRecord:
		return jsondoc.Object
	case t.isDecimal || t.kind <= avroDouble && t.timeFormat == nil:
		return jsondoc.Number
	}
	return jsondoc.String
}

// An avroCompiler holds the named types that are defined so far. It does not validate names or
// defaults, because registries hold schemas that strict parsers refuse.
type avroCompiler struct{ namedTypes map[string]*avroType }

// compileAvro compiles the last of sources. The others are its references, in dependency order.
func compileAvro(sources []schemaSource) (schema, error) {
	compiler := avroCompiler{namedTypes: map[string]*avroType{}}
	var root *avroType
	for _, source := range sources {
		var definition any
		decoder := json.NewDecoder(strings.NewReader(source.text))
		decoder.UseNumber()
		err := cmp.Or(checkJSON([]byte(source.text)), decoder.Decode(&definition))
		if err == nil {
			root, err = compiler.compileType(definition, "")
		}
		if err != nil {
			return nil, err
		}
	}
	return root, nil
}

func (c avroCompiler) compileType(definition any, namespace string) (*avroType, error) {
	switch definition := definition.(type) {
	case string:
		if kind, isPrimitive := avroPrimitives[definition]; isPrimitive {
			return &avroType{kind: kind, name: definition}, nil
		}
		if named := cmp.Or(c.namedTypes[qualifyName(definition, namespace)], c.namedTypes[definition]); named != nil {
			return named, nil
		}
		return nil, fmt.Errorf("the type %q is not defined", definition)
	case []any:
		return c.compileUnion(definition, namespace)
	case map[string]any:
		return c.compileObject(definition, namespace)
	}
	return nil, errors.New("a type must be a name, an array or an object")
}

func qualifyName(name, namespace string) string {
	if namespace == "" || strings.Contains(name, ".") {
		return strings.TrimPrefix(name, ".")
	}
	return namespace + "." + name
}

func getIntAttribute(definition map[string]any, name string) int {
	number, _ := definition[name].(json.Number)
	value, _ := number.Int64()
	return int(value)
}

func (c avroCompiler) compileObject(definition map[string]any, namespace string) (t *avroType, err error) {
	keyword, _ := definition["type"].(string)
	t = &avroType{name: keyword}
	switch keyword {
	case "array":
		t.kind = avroArray
		t.element, err = c.compileType(definition["items"], namespace)
	case "map":
		t.kind = avroMap
		t.element, err = c.compileType(definition["values"], namespace)
	case "record", "error", "enum", "fixed":
		err = c.compileNamedType(t, definition, namespace)
	default:
		var isPrimitive bool
		if t.kind, isPrimitive = avroPrimitives[keyword]; !isPrimitive {
			return c.compileType(definition["type"], namespace)
		}
	}
	// The specification requires an unknown or invalid logical type to be ignored.
	logicalType, _ := definition["logicalType"].(string)
	if format := timeFormats[logicalType]; format != nil && format.underlyingType == keyword {
		t.timeFormat = format
	}
	t.isUUID = logicalType == "uuid" && (t.kind == avroString || t.kind == avroFixed && t.size == 16)
	t.precision, t.scale = getIntAttribute(definition, "precision"), getIntAttribute(definition, "scale")
	t.isDecimal = logicalType == "decimal" && (t.kind == avroBytes || t.kind == avroFixed) && t.precision > 0 && t.scale >= 0 && t.scale <= t.precision
	if t.isDecimal && t.scale > maxDecimalDigits {
		return nil, errDecimalTooLong
	}
	return t, err
}

func (c avroCompiler) compileNamedType(t *avroType, definition map[string]any, namespace string) error {
	keyword := t.name
	name, _ := definition["name"].(string)
	if name == "" {
		return fmt.Errorf("a type %q has no name", keyword)
	}
	if explicit, isSet := definition["namespace"].(string); isSet {
		namespace = explicit
	}
	t.name, t.indexes = qualifyName(name, namespace), map[string]int{}
	c.namedTypes[t.name] = t
	switch keyword {
	case "fixed":
		if t.kind, t.size = avroFixed, getIntAttribute(definition, "size"); t.size < 0 || t.size > maxOutputBytes || definition["size"] == nil {
			return fmt.Errorf("the fixed %s has no valid size", t.name)
		}
		return nil
	case "enum":
		t.kind = avroEnum
		symbols, _ := definition["symbols"].([]any)
		for i, symbol := range symbols {
			t.indexes[fmt.Sprint(symbol)], t.symbols = i, append(t.symbols, quoteJSON(fmt.Sprint(symbol)))
		}
		return nil
	}
	t.kind = avroRecord
	fields, isArray := definition["fields"].([]any)
	if !isArray {
		return fmt.Errorf("the record %s has no fields array", t.name)
	}
	for i, fieldDefinition := range fields {
		field, err := c.compileField(fieldDefinition, t.name[:max(strings.LastIndexByte(t.name, '.'), 0)])
		if _, isDuplicate := t.indexes[field.name]; isDuplicate {
			err = errDuplicateField
		}
		if err != nil {
			return wrapFieldError(field.name, err)
		}
		t.indexes[field.name], t.fields = i, append(t.fields, field)
	}
	return nil
}

func (c avroCompiler) compileField(definition any, namespace string) (field avroField, err error) {
	attributes, _ := definition.(map[string]any)
	field.name, _ = attributes["name"].(string)
	field.jsonKey = quoteJSON(field.name) + ":"
	if field.fieldType, err = c.compileType(attributes["type"], namespace); err != nil {
		return field, err
	}
	if value, hasDefault := attributes["default"]; hasDefault {
		encoded, _ := json.Marshal(value)
		field.defaultValue = new(jsondoc.Document)
		err = parseDocument(field.defaultValue, encoded, maxDepth)
	}
	return field, err
}

func (c avroCompiler) compileUnion(definitions []any, namespace string) (*avroType, error) {
	union := &avroType{kind: avroUnion, name: "union", indexes: map[string]int{}}
	var kindCounts [jsondoc.Object + 1]int
	for i, definition := range definitions {
		branch, err := c.compileType(definition, namespace)
		if err != nil {
			return nil, err
		}
		if branch.kind == avroUnion {
			return nil, errors.New("a union contains a union")
		}
		kindCounts[branch.getJSONKind()]++
		union.branches, union.encodeOrder = append(union.branches, avroBranch{avroType: branch}), append(union.encodeOrder, i)
	}
	for i, branch := range union.branches {
		// Beside tagged strings, an untagged object could be mistaken for a tag.
		kind := branch.getJSONKind()
		if kind == jsondoc.Object && kindCounts[jsondoc.Object] > 1 || (kind == jsondoc.String || kind == jsondoc.Object) && kindCounts[jsondoc.String] > 1 {
			union.branches[i].jsonKey, union.indexes[branch.name] = quoteJSON(branch.name)+":", i
		}
	}
	ranks := map[avroKind]int{avroDouble: 1, avroFloat: 2}
	slices.SortStableFunc(union.encodeOrder, func(a, b int) int { return ranks[union.branches[a].kind] - ranks[union.branches[b].kind] })
	return union, nil
}
