package copybook

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type usage int

const (
	unspecifiedUsage usage = iota
	displayUsage
	binaryUsage
	nativeBinaryUsage
	packedUsage
	singleFloatUsage
	doubleFloatUsage
)

var usages = map[string]usage{
	"DISPLAY": displayUsage, "BINARY": binaryUsage, "COMP": binaryUsage, "COMP-4": binaryUsage, "COMP-5": nativeBinaryUsage,
	"COMP-3": packedUsage, "PACKED-DECIMAL": packedUsage, "COMP-1": singleFloatUsage, "COMP-2": doubleFloatUsage,
}

// An entry is a data description entry, as written.
type entry struct {
	line, level int
	name        string // name is empty for FILLER.
	picture     string
	usage       usage
	redefines   string

	isArray              bool
	minOccurs, maxOccurs int
	dependingOn          []string // dependingOn is a name, followed by its qualifiers.

	hasSignClause, isSignLeading, isSignSeparate bool
	isSynchronized, isJustified, isBlankWhenZero bool

	value         *token
	isValueRepeat bool // isValueRepeat is set by VALUE ALL.

	children []*entry
}

func newLineError(line int, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", line, fmt.Errorf(format, args...))
}

// parseRecords returns the top-level entries of source. A copybook does not state its format, but
// a sequence or identification area is a syntax error when read as code. So the formats are tried
// from the one that ignores the fewest columns, and the error is that of the longest parse.
func parseRecords(source string) ([]*entry, error) {
	longest := &parser{errorIndex: -1}
	for _, format := range []sourceFormat{freeFormat, variableFormat, fixedFormat} {
		p := &parser{tokens: tokenize(source, format)}
		if records := p.parseEntries(); p.err == nil {
			return records, nil
		}
		if cmp.Or(p.errorIndex-longest.errorIndex, p.errorLine-longest.errorLine) > 0 {
			longest = p
		}
	}
	return nil, longest.err
}

// A parser keeps its first error, after which it sees only an endToken.
type parser struct {
	tokens                       []token
	index, errorIndex, errorLine int
	err                          error
}

func (p *parser) peekToken() token {
	if next := p.tokens[p.index]; next.kind == errorToken {
		p.setError(next.line, "%s", next.text)
	}
	if p.err != nil {
		return token{kind: endToken}
	}
	return p.tokens[p.index]
}

func (p *parser) setError(line int, format string, args ...any) {
	if p.err == nil {
		p.err, p.errorIndex, p.errorLine = newLineError(line, format, args...), p.index, line
	}
}

func (p *parser) reportUnexpected(expected string) {
	if next := p.peekToken(); next.kind == endToken {
		p.setError(next.line, "expected %s, found the end of the copybook", expected)
	} else {
		p.setError(next.line, "expected %s, found %.40q", expected, next.text)
	}
}

// peekWord returns the next token in upper case, or "" if it is not a word.
func (p *parser) peekWord() string {
	if next := p.peekToken(); next.kind == wordToken {
		return strings.Replace(strings.ToUpper(next.text), "COMPUTATIONAL", "COMP", 1)
	}
	return ""
}

// acceptWord consumes the next token if it is one of words.
func (p *parser) acceptWord(words ...string) bool {
	isMatch := slices.Contains(words, p.peekWord())
	if isMatch {
		p.index++
	}
	return isMatch
}

var (
	namePattern = regexp.MustCompile(`^[\d_-]*[\pL:#@$][\pL\d:#@$_-]*$`)
	// clausePattern matches the words that start a clause, supported or not, and so are not names.
	clausePattern = regexp.MustCompile(`^(PIC|PICTURE|USAGE|REDEFINES|RENAMES|OCCURS|DEPENDING|ASCENDING|DESCENDING|INDEXED|SIGN|LEADING|TRAILING|` +
		`SYNC|SYNCHRONI[SZ]ED|JUST|JUSTIFIED|BLANK|VALUES?|IS|GLOBAL|EXTERNAL|DISPLAY(-1)?|COMP(-[\dXN])?|PACKED-DECIMAL|NATIONAL|INDEX|GROUP-USAGE|` +
		`BINARY(-CHAR|-SHORT|-LONG|-DOUBLE)?|FLOAT-(SHORT|LONG)|(PROCEDURE-|FUNCTION-)?POINTER)$`)
	numberLiteralPattern = regexp.MustCompile(`^[+-]?(\d+|\d*[.,]\d+(E[+-]?\d+)?)$`)
)

func (p *parser) isAtName() bool {
	return namePattern.MatchString(p.peekWord()) && !clausePattern.MatchString(p.peekWord())
}

func (p *parser) parseName() string {
	if !p.isAtName() {
		p.reportUnexpected("a data name")
		return ""
	}
	p.index++
	return p.tokens[p.index-1].text
}

func (p *parser) parseCount() int {
	count, err := strconv.ParseUint(p.peekWord(), 10, 31)
	if err != nil {
		p.reportUnexpected("a number of occurrences")
		return 0
	}
	p.index++
	return int(count)
}

func (p *parser) parseEntries() (records []*entry) {
	var ancestors []*entry
	for p.peekToken().kind != endToken {
		e := p.parseEntry()
		switch {
		case e == nil:
			continue
		case e.level == 1 || e.level == 77:
			e.level, records, ancestors = 1, append(records, e), []*entry{e}
			continue
		case records == nil: // The including program supplies level 01.
			records = []*entry{{line: e.line, level: 1}}
			ancestors = slices.Clone(records)
		}
		for ancestors[len(ancestors)-1].level >= e.level {
			ancestors = ancestors[:len(ancestors)-1]
		}
		parent := ancestors[len(ancestors)-1]
		parent.children, ancestors = append(parent.children, e), append(ancestors, e)
	}
	if records == nil {
		p.reportUnexpected("a level number")
	}
	return records
}

// parseEntry returns nil after an error, and for levels 66 and 88, which have no storage.
func (p *parser) parseEntry() *entry {
	level, err := strconv.Atoi(p.peekWord())
	if err != nil || len(p.peekWord()) > 2 || level < 1 || level > 49 && level != 66 && level != 77 && level != 88 {
		p.reportUnexpected("a level number (01 to 49, 66, 77 or 88)")
		return nil
	}
	e := &entry{line: p.peekToken().line, level: level}
	p.index++
	if !p.acceptWord("FILLER") && p.isAtName() {
		e.name = p.parseName()
	}
	hasStorage := level != 66 && level != 88
	for p.err == nil && p.peekToken().kind != periodToken {
		switch word := p.peekWord(); {
		case p.peekToken().kind == endToken:
			p.reportUnexpected("a period")
		case hasStorage:
			p.parseClause(e)
		case clausePattern.MatchString(word) && !slices.Contains([]string{"VALUE", "VALUES", "IS", "RENAMES"}, word):
			p.reportUnexpected("a period") // Skipping further would drop the next field.
		default:
			p.index++
		}
	}
	if p.err != nil {
		return nil
	}
	if p.index++; !hasStorage {
		return nil
	}
	return e
}

func (p *parser) parseClause(e *entry) {
	switch {
	case e.picture == "" && p.acceptWord("PIC", "PICTURE"):
		p.acceptWord("IS")
		if e.picture = p.peekWord(); e.picture == "" {
			p.reportUnexpected("a picture string")
			return
		}
		p.index++
	case e.redefines == "" && p.acceptWord("REDEFINES"):
		e.redefines = p.parseName()
	case !e.isArray && p.acceptWord("OCCURS"):
		p.parseOccurs(e)
	case p.acceptWord("ASCENDING", "DESCENDING", "INDEXED"):
		p.acceptWord("KEY", "BY")
		p.acceptWord("IS")
		for p.parseName(); p.isAtName(); {
			p.parseName()
		}
	case p.acceptWord("SIGN"), p.peekWord() == "LEADING", p.peekWord() == "TRAILING":
		p.acceptWord("IS")
		if e.hasSignClause, e.isSignLeading = true, p.acceptWord("LEADING"); !e.isSignLeading && !p.acceptWord("TRAILING") {
			p.reportUnexpected("LEADING or TRAILING")
		}
		e.isSignSeparate = p.acceptWord("SEPARATE")
		p.acceptWord("CHARACTER")
	case p.acceptWord("SYNC", "SYNCHRONIZED", "SYNCHRONISED"):
		e.isSynchronized = true
		p.acceptWord("LEFT", "RIGHT")
	case p.acceptWord("JUST", "JUSTIFIED"):
		e.isJustified = true
		p.acceptWord("RIGHT")
	case p.acceptWord("BLANK"):
		p.acceptWord("WHEN")
		if e.isBlankWhenZero = p.acceptWord("ZERO", "ZEROS", "ZEROES"); !e.isBlankWhenZero {
			p.reportUnexpected("ZERO")
		}
	case e.value == nil && p.acceptWord("VALUE", "VALUES"):
		p.parseValue(e)
	case p.acceptWord("USAGE", "IS", "GLOBAL", "EXTERNAL"):
	case e.usage == unspecifiedUsage && usages[p.peekWord()] != unspecifiedUsage:
		e.usage = usages[p.peekWord()]
		p.index++
	case numberLiteralPattern.MatchString(p.peekWord()):
		p.reportUnexpected("a period at the end of the previous entry")
	default:
		p.setError(p.peekToken().line, "the clause %.40q is unsupported or repeated", p.peekToken().text)
	}
}

func (p *parser) parseOccurs(e *entry) {
	e.isArray, e.maxOccurs = true, p.parseCount()
	hasRange := p.acceptWord("TO")
	if hasRange {
		e.minOccurs, e.maxOccurs = e.maxOccurs, p.parseCount()
	}
	p.acceptWord("TIMES")
	switch {
	case e.maxOccurs < max(1, e.minOccurs):
		p.setError(e.line, "the maximum of OCCURS must be at least 1, and at least the minimum")
	case p.acceptWord("DEPENDING"):
		p.acceptWord("ON")
		for e.dependingOn = []string{p.parseName()}; p.acceptWord("OF", "IN"); {
			e.dependingOn = append(e.dependingOn, p.parseName())
		}
	case hasRange:
		p.reportUnexpected("DEPENDING ON")
	default:
		e.minOccurs = e.maxOccurs
	}
}

func (p *parser) parseValue(e *entry) {
	p.acceptWord("IS", "ARE")
	e.isValueRepeat = p.acceptWord("ALL")
	value := p.peekToken()
	if value.kind == wordToken {
		value.text = p.peekWord()
	}
	if _, isFigurative := figurativeConstants[value.text]; value.kind != stringToken && value.kind != hexToken && !isFigurative && !numberLiteralPattern.MatchString(value.text) {
		p.reportUnexpected("a literal after VALUE")
		return
	}
	e.value = &value
	p.index++
}
