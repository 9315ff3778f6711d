package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/alecthomas/kong"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/cli/usage"
)

const (
	testMaxBytes = 1 << 20

	csvNoHeader = "--input-format csv --no-csv-header"
	csvByName   = "--input-format csv --key-column name"
)

func parseInputFlags(t *testing.T, args string) (flags Flags) {
	t.Helper()
	if _, err := kong.Must(&flags).Parse(strings.Fields(args)); err != nil {
		t.Fatal(err)
	}
	return flags
}

func scanRecords(t *testing.T, scanner *Scanner, n int) (records []*kgo.Record, err error) {
	for range n {
		if hasRecord, err := scanner.Scan(t.Context(), testMaxBytes); !hasRecord {
			return records, err
		}
		records = append(records, scanner.Record())
	}
	return records, nil
}

// readRecords returns each record of input as KEY=VALUE, or VALUE if it has no key.
func readRecords(t *testing.T, args string, input io.Reader) (formatted []string, err error) {
	t.Helper()
	flags := parseInputFlags(t, args)
	if err := flags.Check(); err != nil {
		t.Fatal(err)
	}
	records, err := scanRecords(t, flags.NewScanner(iotest.HalfReader(input), false), 100)
	for _, record := range records {
		switch {
		case record.Value == nil:
			formatted = append(formatted, "a tombstone")
		case record.Key != nil:
			formatted = append(formatted, fmt.Sprintf("%s=%s", record.Key, record.Value))
		default:
			formatted = append(formatted, string(record.Value))
		}
	}
	return formatted, err
}

func TestScannerParsesRecords(t *testing.T) {
	longLine := strings.Repeat("x", 3*readBufferSize)
	for name, testCase := range map[string]struct {
		args, input string
		expected    []string
	}{
		"LF":                  {"", "a\nb\n", []string{"a", "b"}},
		"CRLF":                {"", "a\r\nb\r\r\n", []string{"a", "b"}},
		"no final newline":    {"", "a\nb", []string{"a", "b"}},
		"empty":               {"", "", nil},
		"only a BOM":          {"", "\ufeff", nil},
		"BOM":                 {"", "\ufeffa\xff\n", []string{"a\xff"}},
		"concatenated BOMs":   {"--key-separator ,", "\ufeffk,1\n\ufeff\ufeffk,2\n", []string{"k=1", "k=2"}},
		"UTF-16":              {"", "\xff\xfe\xe9\x00\r\x00\n\x00b\x00", []string{"é", "b"}},
		"concatenated UTF-16": {"", "\xff\xfea\x00\n\x00\xff\xfeb\x00", []string{"a", "b"}},
		"Latin-1":             {"", "\xf1u \xe9\n", []string{"\xf1u \xe9"}},
		"long":                {"", longLine + "\r\nb\n", []string{longLine, "b"}},
		"blank":               {"", "a\n\n \r\nb\n", []string{"a", "", " ", "b"}},
		"blank skipped":       {"--skip-blank", "a\n\n \r\nb\n", []string{"a", "b"}},
		"blank among keys":    {"--key-separator ,", "k,a\n\n", []string{"k=a"}},
		"blank kept":          {"--no-skip-blank --key-separator ,", "k,a\n\n \r\n", []string{"k=a", "", " "}},
		"keys":                {"--key-separator ::", "k::a::b\n::c\nk::\n", []string{"k=a::b", "=c", "k="}},
		"JSON key":            {`--key-separator \t`, "\"k\"\t1\n", []string{`"k"=1`}},
		"quotes in values":    {"--key-separator ,", `k,{"a":1,"b":"\""}` + "\nk,5\" disk", []string{`k={"a":1,"b":"\""}`, `k=5" disk`}},
		"verbatim":            {"--verbatim --key-separator ,", "\"a,b\r\x00\ufeff\nbare\n", []string{"\"a=b\r\x00\ufeff", "bare"}},

		"whole":       {"--input-format whole", "\xff\xfe\n\x00\r\n", []string{"\xff\xfe\n\x00\r\n"}},
		"whole empty": {"--input-format whole", "", []string{""}},

		"CSV quoted key":    {csvNoHeader + " --key-column 1", "\"Smith, Ada\",1\n", []string{"Smith, Ada=1"}},
		"CSV no key":        {csvNoHeader, "\"a\",\"b,c\"\na,\"b,c\"", []string{`a,"b,c"`, `a,"b,c"`}},
		"CSV only a key":    {csvNoHeader + " --key-column 1", "a\n", []string{"a="}},
		"CSV header":        {csvByName, "id, Name,n\r\n1,Ada,\"x\r\n\r\n\"\"y\"\"\"\r\n2,,\r\n", []string{"Ada=1,\"x\n\n\"\"y\"\"\"", "=2,"}},
		"CSV empty rows":    {csvByName, ",,\n\nname,n\n,\n \na,1\n\n", []string{"a=1"}},
		"CSV concatenated":  {csvByName, "\ufeff\"name\",n\na,1\n\ufeff\"name\",n\nb,2\n", []string{"a=1", "b=2"}},
		"CSV semicolons":    {csvByName + " --csv-delimiter ;", "name;x;y\na;1,5;2\n", []string{"a=1,5;2"}},
		"CSV tabs":          {csvByName + ` --csv-delimiter \t`, "name\tx\na\t1\n", []string{"a=1"}},
		"CSV limit per row": {csvNoHeader, strings.Repeat(longLine+"\n", 10), slices.Repeat([]string{longLine}, 10)},
	} {
		if actual, err := readRecords(t, testCase.args, strings.NewReader(testCase.input)); err != nil || !slices.Equal(actual, testCase.expected) {
			t.Errorf("%s: got records %.40q and error %v; expected records %.40q", name, actual, err, testCase.expected)
		}
	}
}

func TestAmbiguousInputIsRejected(t *testing.T) {
	for _, testCase := range []struct {
		args, input string
		recordCount int
		message     string
	}{
		{"", "a\rb\rc\r", 0, "line 1: has a CR"},
		{"", "a\rb\rc\n", 0, "line 1: has a CR"},
		{"", "a\nb\rc\r", 1, "line 2: has a CR"},
		{"", strings.Repeat("a\r", testMaxBytes), 0, "line 1: has a CR"},
		{"", "\ufeffa\nb\ufeffc\n", 1, "line 2: has a byte order mark"},
		{"", "a\x00\n\x00", 0, "line 1: has a zero byte"},
		{"", strings.Repeat("x", 2*testMaxBytes), 0, "line 1: too large"},
		{"--key-separator ,", "k,1\n\"Smith, Ada\",1\n", 1, "line 2: has a quoted CSV field"},
		{"--key-separator ,", "\"k\",1\n", 0, "--input-format csv"},
		{"--key-separator |", "\"a|b\"|1\n", 0, "--input-format csv"},
		{"--key-separator ,", "k,1,\"a\nb,c\"\n", 0, "--input-format csv"},
		{"--key-separator ,", "k;1\n", 0, "line 1: has no --key-separator ','"},
		{"--input-format whole", strings.Repeat("x", testMaxBytes+1), 0, "the input: too large"},
		{csvNoHeader, "a,1\n\n\"b,2\nc,3\n", 1, "line 3: invalid CSV"},
		{csvNoHeader, "a\n\"" + strings.Repeat("\n", 2*testMaxBytes), 1, "line 2: too large"},
		{csvNoHeader, "a,1\nb,2,3\n", 1, "line 2: has 3 fields, but the first row has 2"},
		{csvNoHeader, "a;1,5\n", 0, "--csv-delimiter ';'"},
		{csvNoHeader, "sep=,\na,1\n", 0, "sep= directive"},
		{csvNoHeader, "a,1\rb,2\n", 0, "line 1: has a CR"},
		{csvNoHeader + " --key-column 3", "a,1\n", 0, "too few for --key-column 3"},
		{csvByName, "id,n\n", 0, `no column "name" for --key-column; it has ["id" "n"]`},
		{"--input-format csv --csv-header", "Report,,\nid,name,n\n", 0, "line 1: is a title"},
		{csvByName, "name,Name\n", 0, "several columns"},
	} {
		records, err := readRecords(t, testCase.args, strings.NewReader(testCase.input))
		if len(records) != testCase.recordCount || err == nil || !strings.Contains(err.Error(), testCase.message) {
			t.Errorf("input %.40q: got %d records and error %v; expected %d records and an error that contains %q", testCase.input, len(records), err, testCase.recordCount, testCase.message)
		}
	}
}

func TestReadErrorYieldsNoPartialRecord(t *testing.T) {
	readError := errors.New("disk read error")
	for _, args := range []string{"", csvNoHeader, "--input-format whole"} {
		records, err := readRecords(t, args, io.MultiReader(strings.NewReader("partial line"), iotest.ErrReader(readError)))
		if len(records) > 0 || !errors.Is(err, readError) {
			t.Errorf("flags %q: got records %q and error %v; expected no record and the read error", args, records, err)
		}
	}
}

func TestInvalidFlagsAreUsageErrors(t *testing.T) {
	for args, message := range map[string]string{
		"--input-format xml":              "lines, csv or whole",
		"--input-format csv":              "needs --csv-header",
		"--key-column 1":                  "need --input-format csv",
		csvByName + " --key-separator ,":  "use --key-column",
		csvByName + " --no-csv-header":    "must be a number",
		csvByName + " --csv-delimiter ::": "one character",
		csvNoHeader + " --key-column 0":   "at least 1",
	} {
		if err := parseInputFlags(t, args).Check(); !usage.Is(err) || !strings.Contains(err.Error(), message) {
			t.Errorf("flags %s: Check returned %v; expected a usage error that contains %q", args, err, message)
		}
	}
}

func TestStreamIsUnbufferedAndCancellationInterruptsRead(t *testing.T) {
	for _, testCase := range []struct {
		args, content string
		expected      error
	}{
		{"", "a\n", nil},
		{"", "a\nunfinished", context.Canceled},
		{csvNoHeader, "a\n\n", nil},
		{csvNoHeader, "a\n\"unfinished\n", context.Canceled},
	} {
		synctest.Test(t, func(t *testing.T) {
			reader, writer := io.Pipe()
			defer writer.Close()
			go fmt.Fprint(writer, testCase.content)
			scanner := parseInputFlags(t, testCase.args).NewScanner(reader, true)
			if records, err := scanRecords(t, scanner, 1); err != nil || string(records[0].Value) != "a" {
				t.Fatalf("got records %v and error %v; expected a record with the value \"a\"", records, err)
			}
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Hour, cancel)
			if hasRecord, err := scanner.Scan(ctx, testMaxBytes); hasRecord || !errors.Is(err, testCase.expected) {
				t.Errorf("after input %q, Scan returned %v and error %v; expected no record and error %v", testCase.content, hasRecord, err, testCase.expected)
			}
		})
	}
}
