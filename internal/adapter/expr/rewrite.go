package expr

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/itchyny/gojq"
)

// updateOperators maps each arithmetic assignment to its operator.
var updateOperators = map[gojq.Operator]gojq.Operator{
	gojq.OpUpdateAdd: gojq.OpAdd, gojq.OpUpdateSub: gojq.OpSub, gojq.OpUpdateMul: gojq.OpMul, gojq.OpUpdateDiv: gojq.OpDiv, gojq.OpUpdateMod: gojq.OpMod,
}

// rewriteQuery replaces the operators, number literals and builtins of query with functions
// that are exact and that charge a meter. gojq has no hook for either.
func rewriteQuery(query *gojq.Query) error {
	calls := listCalls(query)
	var definedNames []string
	visitNodes(reflect.ValueOf(query), func(node any) {
		if definition, ok := node.(*gojq.FuncDef); ok {
			definedNames = append(append(definedNames, definition.Name), definition.Args...)
		}
	})
	for _, call := range calls {
		if strings.HasPrefix(call.name, "_") && (!slices.Contains(definedNames, call.name) || isInternalName(call.name)) ||
			slices.Contains(refusedBuiltins, call.name) && !slices.Contains(definedNames, call.name) {
			return fmt.Errorf("the function %s is not supported", call.name)
		}
	}
	var err error
	visitNodes(reflect.ValueOf(query), func(node any) {
		switch node := node.(type) {
		case *gojq.Query:
			rewriteOperator(node)
		case *gojq.Term:
			err = cmp.Or(err, rewriteTerm(node))
		case *gojq.String:
			rewriteInterpolation(node)
		case *gojq.FuncDef:
			if slices.Contains(listCalls(node.Body), signature{node.Name, len(node.Args)}) {
				node.Body = newPipe(newCall("_charge_recursion"), node.Body)
			}
		}
	})
	definitions, definitionErr := defineBuiltins(calls)
	query.FuncDefs = append(definitions, query.FuncDefs...)
	return cmp.Or(err, definitionErr)
}

func isInternalName(name string) bool {
	return strings.HasPrefix(name, "_charge_") || strings.HasPrefix(name, "_check_") || strings.HasPrefix(name, "_exact_")
}

// visitNodes calls visit for each pointer in a syntax tree, children first.
func visitNodes(node reflect.Value, visit func(node any)) {
	switch {
	case node.Kind() == reflect.Slice:
		for i := range node.Len() {
			visitNodes(node.Index(i), visit)
		}
	case node.Kind() == reflect.Pointer && !node.IsNil():
		for _, field := range node.Elem().Fields() {
			visitNodes(field, visit)
		}
		visit(node.Interface())
	}
}

// listCalls returns the distinct functions that query calls.
func listCalls(query *gojq.Query) []signature {
	var calls []signature
	visitNodes(reflect.ValueOf(query), func(node any) {
		if call, ok := node.(*gojq.Func); ok && !slices.Contains(calls, signature{call.Name, len(call.Args)}) {
			calls = append(calls, signature{call.Name, len(call.Args)})
		}
	})
	return calls
}

func newCall(name string, args ...*gojq.Query) *gojq.Query {
	return &gojq.Query{Term: &gojq.Term{Type: gojq.TermTypeFunc, Func: &gojq.Func{Name: name, Args: args}}}
}

func newGroup(query *gojq.Query) *gojq.Term {
	return &gojq.Term{Type: gojq.TermTypeQuery, Query: query}
}

func newPipe(left, right *gojq.Query) *gojq.Query {
	return &gojq.Query{Left: &gojq.Query{Term: newGroup(left)}, Op: gojq.OpPipe, Right: right}
}

func rewriteOperator(query *gojq.Query) {
	var replacement *gojq.Query
	if name, ok := operatorFunctions[query.Op]; ok {
		replacement = newCall(name, query.Left, query.Right)
	} else if query.Op >= gojq.OpAssign {
		replacement = &gojq.Query{Left: query.Left, Op: query.Op, Right: query.Right}
		if operator, ok := updateOperators[query.Op]; ok {
			const operand = "$_operand"
			replacement.Op, replacement.Right = gojq.OpModify, newCall(operatorFunctions[operator], &gojq.Query{Term: &gojq.Term{Type: gojq.TermTypeIdentity}}, newCall(operand))
			replacement = &gojq.Query{Left: query.Right, Op: gojq.OpPipe, Patterns: []*gojq.Pattern{{Name: operand}}, Right: replacement}
		}
		paths := &gojq.Query{Term: &gojq.Term{Type: gojq.TermTypeArray, Array: &gojq.Array{Query: newCall("path", query.Left)}}}
		replacement = newPipe(newCall("_charge_paths", paths), replacement)
	} else {
		return
	}
	replacement.FuncDefs = query.FuncDefs
	*query = *replacement
}

func rewriteTerm(term *gojq.Term) error {
	operand := *term
	operand.SuffixList = nil
	result, err := rewriteOperand(&operand)
	if err != nil {
		return err
	}
	for _, suffix := range term.SuffixList {
		if suffix.Iter { // gojq copies a container to iterate over it.
			result = newGroup(newPipe(&gojq.Query{Term: result}, newCall("_charge_shallow")))
		}
		result.SuffixList = append(result.SuffixList, suffix)
	}
	*term = *result
	return nil
}

// rewriteOperand returns the replacement of a term that has no suffixes.
func rewriteOperand(term *gojq.Term) (*gojq.Term, error) {
	query := &gojq.Query{Term: term}
	switch term.Type { //nolint:exhaustive // The others are unchanged.
	case gojq.TermTypeNumber:
		if _, err := strconv.Atoi(term.Number); err == nil {
			break
		}
		number := convertToNumber(term.Number)
		if err, isError := number.(error); isError {
			return nil, err
		}
		return newCall("_literal", &gojq.Query{Term: &gojq.Term{Type: gojq.TermTypeString, Str: &gojq.String{Str: formatNumber(number)}}}).Term, nil
	case gojq.TermTypeObject:
		return newGroup(newPipe(query, newCall("_charge_shallow"))), nil
	case gojq.TermTypeRecurse:
		return newGroup(newPipe(newCall("_charge_deep"), query)), nil
	case gojq.TermTypeFormat:
		return newGroup(newPipe(newFormatCheck(term.Format), query)), nil
	}
	return term, nil
}

func rewriteInterpolation(literal *gojq.String) {
	for _, part := range literal.Queries {
		if part.Term.Str == nil {
			part.Term = newGroup(newPipe(&gojq.Query{Term: part.Term}, newFormatCheck(literal.Format)))
		}
	}
}

func newFormatCheck(format string) *gojq.Query {
	if slices.Contains([]string{"", "@text", "@base64", "@uri"}, format) {
		return newCall("_check_tostring")
	}
	return newCall("_check_text")
}
