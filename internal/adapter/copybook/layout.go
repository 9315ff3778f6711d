// Package copybook converts between JSON and the records that a COBOL copybook describes.
package copybook

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxSourceSize is the size limit of a copybook, in bytes.
	MaxSourceSize = 4 << 20
	maxRecordSize = 16 << 20
)

var errRecordSize = fmt.Errorf("the fields exceed the limit of %d MiB", maxRecordSize>>20)

// Options describe the platform of the COBOL program. pkg/copybook's Config documents them.
type Options struct {
	Charset, Float, ByteOrder, BinarySize, Sign string
	DecimalComma, FillMissing, NullInvalid      bool
}

// applyDefaults selects IBM Enterprise COBOL's settings for EBCDIC, and otherwise GnuCOBOL's.
func (o *Options) applyDefaults(isEBCDIC bool) error {
	for _, option := range []struct {
		flag    string
		value   *string
		choices []string // The first is the default for EBCDIC, and the second for ASCII.
	}{
		{"float", &o.Float, []string{"ibm", "ieee"}},
		{"byte-order", &o.ByteOrder, []string{"big", "little"}},
		{"binary-size", &o.BinarySize, []string{"2-4-8", "1-2-4-8", "1-8"}},
		{"sign", &o.Sign, []string{"ebcdic", "ascii"}},
	} {
		if isEBCDIC {
			*option.value = cmp.Or(*option.value, option.choices[0])
		}
		if *option.value = cmp.Or(*option.value, option.choices[1]); !slices.Contains(option.choices, *option.value) {
			return fmt.Errorf("--copybook-%s %q is not one of %s", option.flag, *option.value, strings.Join(option.choices, ", "))
		}
	}
	if isEBCDIC && o.Sign == "ascii" {
		return errors.New("--copybook-sign ascii does not apply to an EBCDIC --charset")
	}
	return nil
}

// A Layout is a compiled record description. It is safe for concurrent use.
type Layout struct {
	root    *field
	options Options
	charset *charset
	// counterCount is the number of fields that a DEPENDING ON names.
	counterCount int
	// endsWithOnlyVariableArray is true if no field's offset depends on a counter.
	endsWithOnlyVariableArray bool
	binaryReason              string
}

type kind int

const (
	groupKind kind = iota
	textKind
	zonedKind
	editedKind
	packedKind
	binaryKind
	floatKind
)

// A field is an entry with its representation.
type field struct {
	entry
	kind   kind
	parent *field
	// size is the maximum size of one occurrence. slackSize bytes precede the field, for SYNC.
	size, slackSize int
	// fields are a group's children, apart from those that redefine another.
	fields []*field
	// views are this field and those that redefine it, or nil if none does. areaSize is the size
	// of all occurrences of the largest.
	views    []*field
	areaSize int

	// key is the field's quoted JSON name and a colon. It is empty for a FILLER, whose named
	// children are members of the enclosing object.
	key string
	// members are the fields of a group's JSON object.
	members       []*field
	memberIndexes map[string]int
	// firstMember and endMember are the range of the enclosing object's members that this field is or contains.
	firstMember, endMember int

	// counter is the field that DEPENDING ON names. counterIndex is set in that field, from 1.
	counter      *field
	counterIndex int

	digitCount, scale        int
	isSigned, isLittleEndian bool
	symbols                  []byte // symbols is an edited picture.
	floatingSymbol, fill     byte
	signSuffix               string

	initialValue []byte
	hasValue     bool
}

// Compile returns the layout of the level-01 record recordName, which may be empty if source has only one.
func Compile(source []byte, recordName string, options Options) (*Layout, error) {
	charset, err := newCharset(cmp.Or(options.Charset, "ascii"))
	if err != nil {
		return nil, err
	}
	if err := options.applyDefaults(charset.isEBCDIC); err != nil {
		return nil, err
	}
	if len(source) > MaxSourceSize {
		return nil, fmt.Errorf("the copybook is larger than %d MiB", MaxSourceSize>>20)
	}
	if source, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), source); err != nil {
		return nil, err
	}
	records, err := parseRecords(string(source))
	if err != nil {
		return nil, err
	}
	record, err := selectRecord(records, recordName)
	if err != nil {
		return nil, err
	}
	layout := &Layout{options: options, charset: charset}
	if charset.isEBCDIC {
		layout.binaryReason = "is in EBCDIC"
	}
	if err := (&compiler{Layout: layout, fieldsByName: map[string][]*field{}}).compileRecord(*record); err != nil {
		return nil, err
	}
	return layout, nil
}

func selectRecord(records []*entry, name string) (*entry, error) {
	var names []string
	var matches []*entry
	for _, record := range records {
		names = append(names, cmp.Or(record.name, "FILLER"))
		if name == "" || strings.EqualFold(name, record.name) {
			matches = append(matches, record)
		}
	}
	if len(matches) != 1 {
		return nil, fmt.Errorf("select one record by appending #NAME to the path; the copybook has %.500s", strings.Join(names, ", "))
	}
	return matches[0], nil
}

// MaxSize returns the size of a record in which every array has its maximum length.
func (l *Layout) MaxSize() int { return l.root.size }

// IsVariable reports whether the record's size depends on its contents.
func (l *Layout) IsVariable() bool { return l.counterCount > 0 }

// BinaryReason returns why a record is not a line of text, such as "is in EBCDIC", or "" if it is one.
func (l *Layout) BinaryReason() string { return l.binaryReason }

// A fieldError is an error in the field at path, such as ITEMS[2].PRICE.
type fieldError struct {
	path string
	err  error
}

func (e *fieldError) Error() string { return e.path + ": " + e.err.Error() }

// prefixPath adds an enclosing field's name, or an index in brackets, to the path of err.
func prefixPath(prefix string, err error) error {
	inner, ok := errors.AsType[*fieldError](err)
	switch {
	case prefix == "":
		return err
	case !ok:
		return &fieldError{prefix, err}
	case inner.path[0] == '[':
		return &fieldError{prefix + inner.path, inner.err}
	}
	return &fieldError{prefix + "." + inner.path, inner.err}
}
