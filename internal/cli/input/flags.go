package input

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/weirbridge/weir/internal/cli/usage"
)

// These constants are the values of --input-format.
const (
	formatLines = "lines"
	formatCSV   = "csv"
	formatWhole = "whole"
)

// Flags configure how sourceproducer and processor2 try parse input into records. The
// zero value reads one record per line, with no key.
type Flags struct {
	InputFormat  string `group:"Input:" placeholder:"lines|csv|whole" help:"Read one record per line (the default), per CSV row, or from the whole input."`
	KeySeparator string `group:"Input:" placeholder:"SEP" help:"Use the text before each line's first SEP as the key. \\t is a tab."`
	SkipBlank    *bool  `group:"Input:" negatable:"" help:"Skip blank lines. This is the default with --key-separator, and in processor2 try."`
	Verbatim     bool   `group:"Input:" help:"Accept lines that contain a CR, a zero byte, a byte order mark or CSV quotes, or that lack --key-separator."`
	CSVHeader    *bool  `group:"Input:" name:"csv-header" negatable:"" help:"Whether the first CSV row is a header."`
	CSVDelimiter string `group:"Input:" name:"csv-delimiter" placeholder:"CHAR" help:"The character between CSV fields. \\t is a tab. Default: a comma."`
	KeyColumn    string `group:"Input:" placeholder:"NAME|NUMBER" help:"The key's CSV column, by name or by number from 1."`
}

// Check returns a usage error for an invalid value or combination.
func (f Flags) Check() error {
	isCSV, isLines := f.InputFormat == formatCSV, f.InputFormat == "" || f.InputFormat == formatLines
	delimiter := unescapeTab(f.CSVDelimiter)
	switch {
	case !isCSV && !isLines && f.InputFormat != formatWhole:
		return usage.Errorf("--input-format must be lines, csv or whole, not %q", f.InputFormat)
	case !isLines && (f.KeySeparator != "" || f.SkipBlank != nil && !*f.SkipBlank):
		return usage.Errorf("--key-separator and --no-skip-blank need --input-format lines; for a CSV key, use --key-column")
	case !isCSV && (f.CSVHeader != nil || f.CSVDelimiter != "" || f.KeyColumn != ""):
		return usage.Errorf("--csv-header, --csv-delimiter and --key-column need --input-format csv")
	case utf8.RuneCountInString(delimiter) > 1 || strings.ContainsAny(delimiter, "\"\r\n\ufffd"):
		return usage.Errorf("--csv-delimiter must be one character other than a quote or line break, not %q", f.CSVDelimiter)
	case isCSV:
		return f.checkCSVHeader()
	}
	return nil
}

// CutKey splits line at the first --key-separator. If there is none, key is nil
// and value is line. Without --verbatim, a quoted CSV field is an error.
func (f Flags) CutKey(line []byte) (key, value []byte, err error) {
	if f.KeySeparator != "" {
		if key, value, found := bytes.Cut(line, []byte(unescapeTab(f.KeySeparator))); found {
			if !f.Verbatim {
				err = checkQuotes(key, value, f.KeySeparator)
			}
			return key, value, err
		}
	}
	return nil, line, nil
}

// skipsBlankLines defaults to true with a key separator, since a blank line has no key.
func (f Flags) skipsBlankLines() bool {
	if f.SkipBlank != nil {
		return *f.SkipBlank
	}
	return f.KeySeparator != ""
}

func unescapeTab(separator string) string {
	if separator == `\t` {
		return "\t"
	}
	return separator
}
