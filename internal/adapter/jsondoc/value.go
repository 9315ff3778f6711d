package jsondoc

import "iter"

// A Kind is a JSON type.
type Kind uint8

// The kinds.
const (
	Null Kind = iota
	Boolean
	Number
	String
	Array
	Object
)

// String returns the name with its article, for an error message.
func (k Kind) String() string {
	return [...]string{"null", "a boolean", "a number", "a string", "an array", "an object"}[k]
}

// A Value refers to one value or object key of a parsed Document.
type Value struct {
	Document *Document
	// Index is the position in source order. The root's is 0.
	Index int32
}

// Root returns the outermost value.
func (d *Document) Root() Value { return Value{Document: d} }

// CountTokens returns the number of values and keys, which is the bound of Value.Index.
func (d *Document) CountTokens() int32 { return int32(len(d.tokens)) }

// Source returns the text that Parse was given.
func (d *Document) Source() []byte { return d.source }

// Kind returns v's type.
func (v Value) Kind() Kind { return v.Document.tokens[v.Index].kind }

// HasEscape reports whether v is a string whose Literal differs from its content.
func (v Value) HasEscape() bool { return v.Document.tokens[v.Index].hasEscape }

// Span returns the offsets of v's Literal in the document's source.
func (v Value) Span() (start, end int32) {
	t := &v.Document.tokens[v.Index]
	return t.start, t.end
}

// Literal returns v's source text, with a string's escapes but not its quotes.
func (v Value) Literal() []byte {
	start, end := v.Span()
	return v.Document.source[start:end:end]
}

// Source returns v as JSON.
func (v Value) Source() []byte {
	if start, end := v.Span(); v.Kind() == String {
		return v.Document.source[start-1 : end+1]
	}
	return v.Literal()
}

// Elements yields the index and value of each element of an array.
func (v Value) Elements() iter.Seq2[int, Value] {
	return func(yield func(int, Value) bool) {
		tokens := v.Document.tokens
		for count, index := 0, v.Index+1; index < tokens[v.Index].next && yield(count, Value{v.Document, index}); count++ {
			index = tokens[index].next
		}
	}
}

// Members yields the key and value of each member of an object.
func (v Value) Members() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		tokens := v.Document.tokens
		for index := v.Index + 1; index < tokens[v.Index].next && yield(Value{v.Document, index}, Value{v.Document, index + 1}); {
			index = tokens[index+1].next
		}
	}
}

// CountChildren returns the number of elements of an array, or of keys and values of an object.
func (v Value) CountChildren() (count int) {
	for range v.Elements() {
		count++
	}
	return count
}
