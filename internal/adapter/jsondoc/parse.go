// Package jsondoc indexes a JSON text in one pass, so that callers can read it in any order
// without reflection or a tree. It also quotes and unquotes strings. It does not validate UTF-8.
package jsondoc

import (
	"encoding/json"
	"errors"
	"math"
)

// Limits bound the nesting of arrays and objects, and the number of values apart from keys.
type Limits struct{ MaxDepth, MaxValueCount int }

// MaxDepth is the highest Limits.MaxDepth. It is the limit of encoding/json.
const MaxDepth = 10_000

// These errors mean that a text exceeds its Limits.
var (
	ErrTooDeep       = errors.New("the nesting is too deep")
	ErrTooManyValues = errors.New("there are too many values")
)

var errSyntax = errors.New("invalid syntax")

// A token is one value or object key of a Document.
type token struct {
	kind      Kind
	hasEscape bool
	// start and end delimit the text, without a string's quotes.
	start, end int32
	// next is the index of the first token after this one and its descendants.
	next int32
}

// A Document is valid JSON with its tokens in source order. The zero value is ready for Parse.
type Document struct {
	source []byte
	tokens []token
}

// Parse replaces the content of d, and reuses its memory. d refers to source until Reset.
func (d *Document) Parse(source []byte, limits Limits) error {
	if len(source) > math.MaxInt32 {
		return errors.New("the text exceeds 2 GiB")
	}
	p := parser{source: source, tokens: d.tokens[:0], remainingValueCount: limits.MaxValueCount}
	err := p.parseValue(limits.MaxDepth)
	if p.peekByte(); err == nil && p.position < len(source) {
		err = errSyntax
	}
	d.source, d.tokens = source, p.tokens
	if errors.Is(err, errSyntax) { // encoding/json describes the error.
		if described := json.Unmarshal(source, new(json.RawMessage)); described != nil {
			return described
		}
	}
	return err
}

// Reset drops the source, and the memory of a large document, so that d can be pooled.
func (d *Document) Reset() {
	const maxPooledTokens = 1 << 15
	if d.source = nil; cap(d.tokens) > maxPooledTokens {
		d.tokens = nil
	}
}

type parser struct {
	source              []byte
	position            int
	tokens              []token
	remainingValueCount int
}

// peekByte skips white space, and returns the next byte, or 0 at the end.
func (p *parser) peekByte() byte {
	for ; p.position < len(p.source); p.position++ {
		if c := p.source[p.position]; c > ' ' || c != ' ' && c != '\n' && c != '\r' && c != '\t' {
			return c
		}
	}
	return 0
}

// skipByte consumes the next byte if it is expected.
func (p *parser) skipByte(expected byte) bool {
	if p.position < len(p.source) && p.source[p.position] == expected {
		p.position++
		return true
	}
	return false
}

// skipDelimiter is skipByte after white space.
func (p *parser) skipDelimiter(expected byte) bool {
	if p.peekByte() != expected {
		return false
	}
	p.position++
	return true
}

// skipDigits reports whether it consumed any.
func (p *parser) skipDigits() bool {
	start := p.position
	for p.position < len(p.source) && p.source[p.position]-'0' <= 9 {
		p.position++
	}
	return p.position > start
}

// addToken adds the token that ends at the current position.
func (p *parser) addToken(kind Kind, start int, hasEscape bool) {
	p.tokens = append(p.tokens, token{kind, hasEscape, int32(start), int32(p.position), int32(len(p.tokens) + 1)})
}

func (p *parser) parseValue(remainingDepth int) error {
	if p.remainingValueCount--; p.remainingValueCount < 0 {
		return ErrTooManyValues
	}
	switch p.peekByte() {
	case '"':
		return p.parseString()
	case '{':
		return p.parseContainer(Object, '}', remainingDepth)
	case '[':
		return p.parseContainer(Array, ']', remainingDepth)
	case 't':
		return p.parseKeyword(Boolean, "true")
	case 'f':
		return p.parseKeyword(Boolean, "false")
	case 'n':
		return p.parseKeyword(Null, "null")
	}
	return p.parseNumber()
}

func (p *parser) parseContainer(kind Kind, closer byte, remainingDepth int) error {
	if remainingDepth == 0 {
		return ErrTooDeep
	}
	index := len(p.tokens)
	p.addToken(kind, p.position, false)
	p.position++
	for isFirst := true; !p.skipDelimiter(closer); isFirst = false {
		if !isFirst && !p.skipByte(',') {
			return errSyntax
		}
		if kind == Object && (p.peekByte() != '"' || p.parseString() != nil || !p.skipDelimiter(':')) {
			return errSyntax
		}
		if err := p.parseValue(remainingDepth - 1); err != nil {
			return err
		}
	}
	p.tokens[index].end, p.tokens[index].next = int32(p.position), int32(len(p.tokens))
	return nil
}

func (p *parser) parseKeyword(kind Kind, keyword string) error {
	start := p.position
	if p.position += len(keyword); p.position > len(p.source) || string(p.source[start:p.position]) != keyword {
		return errSyntax
	}
	p.addToken(kind, start, false)
	return nil
}

func (p *parser) parseNumber() error {
	start := p.position
	p.skipByte('-')
	if !p.skipByte('0') && !p.skipDigits() || p.skipByte('.') && !p.skipDigits() {
		return errSyntax
	}
	if p.skipByte('e') || p.skipByte('E') {
		if _ = p.skipByte('+') || p.skipByte('-'); !p.skipDigits() {
			return errSyntax
		}
	}
	p.addToken(Number, start, false)
	return nil
}

func (p *parser) parseString() error {
	p.position++
	for start, hasEscape := p.position, false; ; {
		p.position += countPlainBytes(p.source[p.position:])
		switch rest := p.source[p.position:]; {
		case len(rest) == 0 || rest[0] < ' ':
			return errSyntax
		case rest[0] == '"':
			p.addToken(String, start, hasEscape)
			p.position++
			return nil
		case rest[0] == deleteByte:
			p.position++
		default:
			_, size := parseEscape(rest)
			if size == 0 {
				return errSyntax
			}
			p.position, hasEscape = p.position+size, true
		}
	}
}
