package copybook

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

// A sourceFormat says which columns of a line hold code.
type sourceFormat int

const (
	freeFormat     sourceFormat = iota // All columns are code.
	variableFormat                     // Columns 1 to 6 are a sequence area, and column 7 is an indicator.
	fixedFormat                        // As variableFormat, and columns 73 to 80 are an identification area.
)

const (
	indicatorIndex = 6
	rightMargin    = 72
	cardWidth      = 80
	tabWidth       = 8
)

const unclosedLiteralMessage = "the literal has no closing quote"

type tokenKind int

const (
	wordToken tokenKind = iota
	stringToken
	hexToken
	periodToken
	endToken
	errorToken // An errorToken's text is a message.
)

type token struct {
	kind tokenKind
	text string
	line int
}

// A sourceLine is the code of one line and of its continuation lines.
type sourceLine struct {
	code   []rune
	number int
}

var (
	lineEndReplacer = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\u0085", "\n", "\x1a", "")
	// changeTagPattern matches an entry whose sequence area starts with an asterisk. It is not a comment.
	changeTagPattern = regexp.MustCompile(`^\*\w{5} +\d\d? `)
	// earlyEntryPattern matches an entry that starts in the sequence area.
	earlyEntryPattern = regexp.MustCompile(`^ {0,3}\d\d? +\pL`)
	directivePattern  = regexp.MustCompile(`(?i)^((EJECT|SKIP[123])\.?|>> *SOURCE .*)$`)
)

// tokenize returns the tokens of source, ending with an endToken or an errorToken.
func tokenize(source string, format sourceFormat) (tokens []token) {
	var pending sourceLine
	var openQuote rune
	for index, text := range strings.Split(lineEndReplacer.Replace(source), "\n") {
		code, isContinuation, err := extractCode(text, format)
		trimmed := strings.TrimSpace(string(code))
		switch {
		case err != nil:
			return append(appendTokens(tokens, pending), token{errorToken, err.Error(), index + 1})
		case trimmed == "" || directivePattern.MatchString(trimmed):
			continue
		case !isContinuation:
			tokens, pending = appendTokens(tokens, pending), sourceLine{number: index + 1}
		case openQuote == 0:
			for len(pending.code) > 0 && unicode.IsSpace(pending.code[len(pending.code)-1]) {
				pending.code = pending.code[:len(pending.code)-1]
			}
			code = []rune(trimmed)
		default:
			_, rest, _ := strings.Cut(string(code), string(openQuote))
			code = []rune(rest)
		}
		if !isContinuation {
			openQuote = 0
		}
		code, openQuote = stripInlineComment(code, openQuote)
		pending.code = append(pending.code, code...)
		if openQuote != 0 { // A continued literal ends at the right margin, and includes the spaces up to it.
			paddingCount := rightMargin - len(expandTabs(text))
			if paddingCount < 0 && format != fixedFormat {
				return append(tokens, token{errorToken, unclosedLiteralMessage, index + 1})
			}
			pending.code = append(pending.code, []rune(strings.Repeat(" ", max(0, paddingCount)))...)
		}
	}
	return append(appendTokens(tokens, pending), token{kind: endToken, line: max(1, pending.number)})
}

// extractCode returns the columns of text that are code, or none for a comment line.
func extractCode(text string, format sourceFormat) (code []rune, isContinuation bool, err error) {
	columns := expandTabs(text)
	trimmed := strings.TrimSpace(text)
	switch {
	case strings.HasPrefix(trimmed, "*") && !changeTagPattern.MatchString(text):
		return nil, false, nil
	case format == freeFormat:
		return columns, false, nil
	case earlyEntryPattern.MatchString(text):
		return nil, false, fmt.Errorf("the entry starts in the sequence area, columns 1 to %d", indicatorIndex)
	case len(columns) <= indicatorIndex:
		return nil, false, nil
	}
	indicator := columns[indicatorIndex]
	switch {
	case strings.ContainsRune("*/Dd", indicator):
		return nil, false, nil
	case indicator != '-' && !unicode.IsSpace(indicator):
		return nil, false, fmt.Errorf("column 7 has %q; expected a space, *, / or -", indicator)
	case format == fixedFormat && strings.TrimSpace(string(columns[min(len(columns), cardWidth):])) != "":
		return nil, false, fmt.Errorf("the line is longer than %d columns", cardWidth)
	case format == fixedFormat:
		columns = columns[:min(len(columns), rightMargin)]
	}
	return columns[indicatorIndex+1:], indicator == '-', nil
}

func expandTabs(text string) (columns []rune) {
	for _, r := range text {
		if r != '\t' {
			columns = append(columns, r)
			continue
		}
		for range tabWidth - len(columns)%tabWidth {
			columns = append(columns, ' ')
		}
	}
	return columns
}

// stripInlineComment removes a "*>" comment. openQuote and its result are the delimiter of the
// literal that is open at the start and at the end of code, or 0.
func stripInlineComment(code []rune, openQuote rune) ([]rune, rune) {
	for i, r := range code {
		switch {
		case openQuote != 0:
			if r == openQuote {
				openQuote = 0
			}
		case isQuote(r):
			openQuote = r
		case r == '*' && i+1 < len(code) && code[i+1] == '>':
			return code[:i], 0
		}
	}
	return code, openQuote
}

func isQuote(r rune) bool { return r == '"' || r == '\'' }

func appendTokens(tokens []token, line sourceLine) []token {
	code := line.code
	isSeparator := func(i int) bool {
		return unicode.IsSpace(code[i]) || strings.ContainsRune(".,;", code[i]) && (i+1 == len(code) || unicode.IsSpace(code[i+1]))
	}
	for i := 0; i < len(code); {
		if isSeparator(i) {
			if code[i] == '.' {
				tokens = append(tokens, token{periodToken, ".", line.number})
			}
			i++
			continue
		}
		start := i
		for i < len(code) && !isSeparator(i) && !isQuote(code[i]) {
			i++
		}
		next := token{wordToken, string(code[start:i]), line.number}
		if i < len(code) && isQuote(code[i]) && (next.text == "" || strings.EqualFold(next.text, "X")) {
			var length int
			next, length = scanLiteral(code[i:], next.text != "", line.number)
			i += length
		}
		tokens = append(tokens, next)
	}
	return tokens
}

// scanLiteral returns the literal at the start of code, and its length in code.
func scanLiteral(code []rune, isHex bool, line int) (token, int) {
	var text []rune
	for i := 1; i < len(code); i++ {
		if code[i] == code[0] {
			if i++; i == len(code) || code[i] != code[0] {
				if isHex {
					return token{hexToken, string(text), line}, i
				}
				return token{stringToken, string(text), line}, i
			}
		}
		text = append(text, code[i])
	}
	return token{errorToken, unclosedLiteralMessage, line}, len(code)
}
