package copybook

import (
	"bytes"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func formatCards(lines ...string) (source string) {
	for i, line := range lines {
		source += fmt.Sprintf("%04d00%-66sCUST%04d\r\n", i+1, line, i)
	}
	return source
}

// equivalentSources all describe the same record.
var equivalentSources = []string{
	"01 R.\n  05 NAME PIC X(4) VALUE 'a''. '. *> it's a comment\n    05 AMOUNT\nPIC S9(3)\nCOMP-3.",
	"\ufeff* comment\r\t05 NAME\tpic x(4), value \"a'. \".\r\t05\u00a0AMOUNT picture is s999; usage comp-3.\r\x1a",
	formatCards("* COMMENT", " 01 R.", "/", "D    05 DEBUG PIC X.", "     05 NAME PIC X(4) VALUE \"a'. \".", "        88 IS-A VALUES 'A' THRU 'B', 'C. '.",
		"     EJECT", "     05 AMO", "-       UNT PIC S9(3)"+strings.Repeat(" ", 38)+"COMP-3.", " 66 ALIAS RENAMES NAME."),
	formatCards(" 05 NAME PIC X(4) VALUE"+strings.Repeat(" ", 40)+"\"a'", "* COMMENT", "-    \". \".", " 05 AMOUNT PIC S9(3) COMP-3."),
	"CHG001 05 NAME PIC X(4) VALUE \"a'. \".\n*CHG02 05 AMOUNT PIC S9(3)" + strings.Repeat(" ", 70) + "COMP-3.\n",
}

func TestSourceFormats(t *testing.T) {
	for _, source := range equivalentSources {
		record, err := compileLayout(t, source, Options{}).Encode([]byte(`{"AMOUNT":-5}`))
		expectOutcome(t, source, record, err, "a'. \x00\x5d")
	}
}

func TestCompileErrorsNameTheLine(t *testing.T) {
	for entries, expected := range map[string]string{
		"05 A USAGE POINTER.":                        `the clause "POINTER" is unsupported`,
		"05 A PIC 9 COMP-X.":                         `the clause "COMP-X" is unsupported`,
		"05 A PIC N(3).":                             `A: PIC "N(3)": the symbol "N" is unsupported`,
		"05 A PIC ZZ9,99.":                           "--copybook-decimal-comma",
		"05 A PIC 9P9.":                              "P must be at one end",
		"05 A PIC X(0).":                             "positive integer",
		"05 A PIC X(99999999999).":                   "16 MiB",
		"05 A PIC X(9999) OCCURS 9999.":              "16 MiB",
		"05 A PIC X COMP-3.":                         "only S, 9, V and P",
		"05 A PIC X VALUE 'ab'.":                     "longer than the field",
		"05 A PIC X VALUE 'a.":                       "no closing quote",
		"05 A PIC X 05 B PIC X.":                     "expected a period",
		"05 A PIC X. 88 C VALUE 'a' 05 B PIC X.":     "expected a period",
		"05 A PIC X":                                 "expected a period",
		"05 A.":                                      "no PICTURE",
		"COPY OTHER.":                                "expected a level number",
		"05 A PIC X. 05 A PIC X.":                    "same name",
		"05 A REDEFINES B PIC X.":                    "must directly follow",
		"05 A PIC X OCCURS 2 DEPENDING ON B.":        "earlier integer field",
		"05 A PIC X. 05 B PIC 9(18) COMP SYNC.":      "slack bytes",
		"05 G OCCURS 2. 10 A COMP-1 SYNC. 10 PIC X.": "slack bytes",
	} {
		_, err := Compile([]byte("01 R.\n"+entries), "", Options{})
		expectOutcome(t, entries, nil, err, "!line 2: ")
		expectOutcome(t, entries, nil, err, "!"+expected)
		_, err = Compile([]byte(formatCards(" 01 R.", " "+entries)), "", Options{})
		expectOutcome(t, entries+" in fixed format", nil, err, "!line 2: ")
	}
}

func TestSeveralRecordsNeedAName(t *testing.T) {
	source := []byte("01 A PIC X. 01 B REDEFINES A. 05 C PIC XX.")
	_, err := Compile(source, "", Options{})
	expectOutcome(t, "no name", nil, err, "!the copybook has A, B")
	if layout, err := Compile(source, "b", Options{}); err != nil || layout.MaxSize() != 2 {
		t.Errorf("the layout of B is %+v, %v; expected 2 bytes", layout, err)
	}
}

func TestCodePagesMatchIconv(t *testing.T) {
	var allBytes []byte
	for i := range 256 {
		allBytes = append(allBytes, byte(i))
	}
	testtool.Require(t, "iconv")
	for name := range ebcdicDifferences {
		// glibc's tables of these three differ from Java's, which are the euro variants without the euro sign.
		iconvName, usesEuroVariant := map[string]string{"ibm278": "ibm1143", "ibm285": "ibm1146", "ibm871": "ibm1149"}[name]
		if !usesEuroVariant {
			iconvName = name
		}
		command := exec.CommandContext(t.Context(), "iconv", "-f", iconvName, "-t", "UTF-8")
		command.Stdin = bytes.NewReader(allBytes)
		expected, err := command.Output()
		if err != nil && !testtool.IsLong() {
			t.Skipf("iconv lacks %s: %v", iconvName, err)
		}
		if usesEuroVariant {
			expected = bytes.ReplaceAll(expected, []byte("€"), []byte("¤"))
		}
		charset, _ := newCharset(name)
		if encoded, err := charset.appendEncoded(nil, expected); string(charset.runes[:]) != string(expected) || !bytes.Equal(encoded, allBytes) {
			t.Errorf("%s is %q, %v; expected %q", name, string(charset.runes[:]), err, expected)
		}
	}
}
