package expr

import (
	"fmt"
	"slices"
	"strings"

	"github.com/itchyny/gojq"
)

// A Field is a set of members of the input object.
type Field uint16

// The members of the input object, in the order of fieldNames.
const (
	FieldTopic Field = 1 << iota
	FieldPartition
	FieldOffset
	FieldTimestamp
	FieldKey
	FieldValue
	FieldHeaders
	FieldAttempt
	FieldIdempotencyKey
	FieldReply
	FieldResult
	// FieldReplyStatus is set with FieldReply if .reply.status is selected.
	FieldReplyStatus
	// FieldReplyBody is set with FieldReply, unless only the status or the headers are read.
	FieldReplyBody
	// fieldAll means that the expression may read any member.
	fieldAll
)

var fieldNames = []string{"topic", "partition", "offset", "timestamp", "key", "value", "headers", "attempt", "idempotency_key", "reply", "result"}

// findFields returns the members of the input object that query may read. Selecting a member
// that does not exist, as in ".amount" for ".value.amount", is an error.
func findFields(query *gojq.Query) (Field, error) {
	var finder fieldFinder
	finder.consumeQueries(query)
	return finder.fields, finder.err
}

// A fieldFinder visits the parts of a query whose input is the input object. Its visit methods
// report whether the part may output that object unchanged.
type fieldFinder struct {
	fields Field
	err    error
	// hasDefinitions means that a function's name may not be a builtin's.
	hasDefinitions bool
}

// consumeQueries visits queries whose outputs are used in ways that the finder does not follow.
func (f *fieldFinder) consumeQueries(queries ...*gojq.Query) {
	for _, query := range queries {
		if query != nil && f.visitQuery(query) {
			f.fields |= fieldAll
		}
	}
}

func (f *fieldFinder) visitQuery(query *gojq.Query) bool {
	f.hasDefinitions = f.hasDefinitions || len(query.FuncDefs) > 0
	switch {
	case query.Term != nil:
		return f.visitTerm(query.Term)
	case query.Op == gojq.OpPipe && len(query.Patterns) > 0:
		f.consumeQueries(query.Left)
		return f.visitQuery(query.Right)
	case query.Op == gojq.OpPipe:
		return f.visitQuery(query.Left) && f.visitQuery(query.Right)
	case query.Op >= gojq.OpAssign:
		f.fields |= fieldAll
	default:
		f.consumeQueries(query.Left, query.Right)
	}
	return false
}

func (f *fieldFinder) visitTerm(term *gojq.Term) bool {
	suffixes := term.SuffixList
	if term.Type == gojq.TermTypeIndex {
		suffixes = append([]*gojq.Suffix{{Index: term.Index}}, suffixes...)
	}
	for _, suffix := range suffixes {
		if suffix.Index != nil {
			f.visitString(suffix.Index.Str)
			f.consumeQueries(suffix.Index.Start, suffix.Index.End)
		}
	}
	if isInput := f.visitOperand(term); !isInput || len(suffixes) == 0 {
		return isInput
	}
	if name := getSuffixName(suffixes, 0); name == "" {
		f.fields |= fieldAll
	} else {
		f.addField(name, getSuffixName(suffixes, 1))
	}
	return false
}

func getSuffixName(suffixes []*gojq.Suffix, index int) string {
	if index >= len(suffixes) || suffixes[index].Index == nil {
		return ""
	}
	return suffixes[index].Index.Name
}

func (f *fieldFinder) addField(name, childName string) {
	index := slices.Index(fieldNames, name)
	if index < 0 {
		f.err = fmt.Errorf("the input has no field .%s; expected .value.%[1]s, or one of .%s", name, strings.Join(fieldNames, " ."))
		return
	}
	f.fields |= 1 << index
	if name == "reply" && childName == "status" {
		f.fields |= FieldReplyStatus
	}
	if name != "reply" || childName == "status" || childName == "headers" {
		return
	}
	f.fields |= FieldReplyBody
	if childName != "" && childName != "body" {
		f.err = fmt.Errorf("the input has no field .reply.%s; expected .reply.body.%[1]s, .reply.status or .reply.headers", childName)
	}
}

// visitOperand visits term without its suffixes.
func (f *fieldFinder) visitOperand(term *gojq.Term) bool {
	switch term.Type {
	case gojq.TermTypeIdentity, gojq.TermTypeIndex:
		return true
	case gojq.TermTypeQuery:
		return f.visitQuery(term.Query)
	case gojq.TermTypeFunc:
		return f.visitCall(term.Func)
	case gojq.TermTypeNull, gojq.TermTypeTrue, gojq.TermTypeFalse, gojq.TermTypeNumber:
	case gojq.TermTypeString:
		f.visitString(term.Str)
	case gojq.TermTypeArray:
		f.consumeQueries(term.Array.Query)
	case gojq.TermTypeUnary:
		f.consumeQueries(&gojq.Query{Term: term.Unary.Term})
	case gojq.TermTypeTry:
		f.consumeQueries(term.Try.Body)
	case gojq.TermTypeObject:
		for _, member := range term.Object.KeyVals {
			f.visitString(member.KeyString)
			f.consumeQueries(member.KeyQuery, member.Val)
			if member.Val == nil && member.Key == "" {
				f.fields |= fieldAll
			} else if member.Val == nil && member.Key[0] != '$' {
				f.addField(member.Key, "")
			}
		}
	case gojq.TermTypeIf:
		f.consumeQueries(term.If.Cond, term.If.Then, term.If.Else)
		for _, branch := range term.If.Elif {
			f.consumeQueries(branch.Cond, branch.Then)
		}
		if term.If.Else == nil {
			f.fields |= fieldAll
		}
	default:
		f.fields |= fieldAll
	}
	return false
}

func (f *fieldFinder) visitCall(call *gojq.Func) bool {
	switch {
	case call.Name[0] == '$':
	case f.hasDefinitions:
		f.fields |= fieldAll
	case call.Name == "select":
		f.consumeQueries(call.Args...)
		return true
	case call.Name != "empty" && call.Name != "now":
		f.fields |= fieldAll
	}
	return false
}

func (f *fieldFinder) visitString(literal *gojq.String) {
	if literal != nil {
		f.consumeQueries(literal.Queries...)
	}
}
