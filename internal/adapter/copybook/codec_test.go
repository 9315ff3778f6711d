package copybook

import (
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

var ebcdic = Options{Charset: "ibm037"}

func compileLayout(t testing.TB, source string, options Options) *Layout {
	t.Helper()
	layout, err := Compile([]byte(source), "", options)
	if err != nil {
		t.Fatalf("%s: %v", source, err)
	}
	return layout
}

// parseRecord reads "#C1F0" as hexadecimal, and any other text as itself.
func parseRecord(text string) []byte {
	if digits, isHex := strings.CutPrefix(text, "#"); isHex {
		data, _ := hex.DecodeString(digits)
		return data
	}
	return []byte(text)
}

// expectOutcome compares output with expected, or err with the text after "!" in expected.
func expectOutcome(t *testing.T, subject string, output []byte, err error, expected string) {
	t.Helper()
	if message, isError := strings.CutPrefix(expected, "!"); isError {
		if err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("%s: got %q, %v; expected an error with %q", subject, output, err, message)
		}
	} else if err != nil || string(output) != string(parseRecord(expected)) {
		t.Errorf("%s: got %q (%X), %v; expected %q", subject, output, output, err, expected)
	}
}

func TestFieldRepresentations(t *testing.T) {
	for _, testCase := range []struct {
		clauses, value, record string
		options                Options
	}{
		{"PIC X(5)", `" a\"\\"`, ` a"\ `, Options{}},
		{"PIC X(3)", `"é"`, "#E92020", Options{Charset: "ISO-8859-1"}},
		{"PIC X(3)", `"Ä€"`, "#4A9F40", Options{Charset: "IBM-01141"}},
		{"PIC X(4) JUSTIFIED RIGHT", `"a "`, "  a ", Options{}},
		{"PIC XXBX/X0", `"abcd"`, "ab c/d0", Options{}},
		{"PIC 9(3)", "12", "#F0F1F2", ebcdic},
		{"PIC S9V99", "1.20", "#F1F2C0", ebcdic},
		{"PIC S99 SIGN LEADING", "-12", "#D1F2", ebcdic},
		{"PIC S99 SIGN IS LEADING SEPARATE CHARACTER", "12", "#4EF1F2", ebcdic},
		{"PIC S99 TRAILING SEPARATE", "-12", "12-", Options{}},
		{"PIC S99", "-11", "1q", Options{}},
		{"PIC S99", "-11", "1J", Options{Sign: "ebcdic"}},
		{"PIC S99", "10", "1{", Options{Sign: "ebcdic"}},
		{"PIC 99PPP", "12000", "12", Options{}},
		{"PIC VPP99", "0.0012", "12", Options{}},
		{"PIC S9(4) COMP-3", "-1234", "#01234D", ebcdic},
		{"PIC S9(3)PP COMP-3", "48500", "#485C", ebcdic},
		{"PIC 9(3) PACKED-DECIMAL", "0", "#000F", ebcdic},
		{"PIC S9(49)V99 COMP-3", strings.Repeat("9", 49) + ".01", "#" + strings.Repeat("99", 24) + "901C", ebcdic},
		{"PIC S99 COMP", "-2", "#FFFE", ebcdic},
		{"PIC S99 COMP", "-2", "#FE", Options{}},
		{"PIC S9(5) COMP", "1", "#000001", Options{BinarySize: "1-8"}},
		{"PIC S9(4) COMP-5", "-32768", "#8000", ebcdic},
		{"PIC 9(4) USAGE IS COMPUTATIONAL-5", "1", "#0100", Options{}},
		{"PIC 9(18) COMP-5", "18446744073709551615", "#FFFFFFFFFFFFFFFF", ebcdic},
		{"PIC S9(18) COMP-5", "-9223372036854775808", "#8000000000000000", ebcdic},
		{"COMP-1", "-118.625", "#C276A000", ebcdic},
		{"COMP-1", "0.1", "#4019999A", ebcdic},
		{"COMP-2", "1", "#4110000000000000", ebcdic},
		{"COMP-2", "0.1", "#401999999999999A", ebcdic},
		{"COMP-1", "0.1", "#3DCCCCCD", Options{Charset: "cp037", Float: "ieee"}},
		{"COMP-2", "-2", "#00000000000000C0", Options{}},
		{"PIC $$,$$9.99CR", "-123.40", "  $123.40CR", Options{}},
		{"PIC **,***.**", "0.00", "******.**", Options{}},
		{"PIC 9(3) BLANK WHEN ZERO", "0", "   ", Options{}},
		{"PIC 99/99/99", "10227", "01/02/27", Options{}},
		{"PIC -Z.ZZ9,99", "-1234.50", "-1.234,50", Options{DecimalComma: true}},
	} {
		layout, document := compileLayout(t, "01 A "+testCase.clauses+".", testCase.options), `{"A":`+testCase.value+"}"
		record, err := layout.Encode([]byte(document))
		expectOutcome(t, "encode "+testCase.clauses, record, err, testCase.record)
		decoded, err := layout.Decode(parseRecord(testCase.record))
		expectOutcome(t, "decode "+testCase.clauses, decoded, err, document)
	}
}

const (
	variableSource  = "01 R. 05 N PIC 9. 05 T OCCURS 1 TO 3 DEPENDING ON N OF R INDEXED BY I. 10 V PIC 9. "
	redefinesSource = "01 R. 05 TEXT PIC X(2). 05 NUMBER REDEFINES TEXT PIC 99. 05 FILLER REDEFINES TEXT. 10 P PIC 999 COMP-3."
)

func TestEncode(t *testing.T) {
	for _, testCase := range [][3]string{
		{"01 A PIC 99V9.", ` { "\u0041" : "1.50e1" } `, "150"},
		{"01 A PIC 9.", `{"A":-0.0}`, "0"},
		{"01 A PIC 99V9.", `{"A":100}`, "!A: the number is too large"},
		{"01 A PIC 99V9.", `{"A":1.25}`, "!A: the number would be rounded"},
		{"01 A PIC 9PP.", `{"A":150}`, "!rounded"},
		{"01 A PIC ZZ9.", `{"A":-1}`, "!has no sign"},
		{"01 A PIC $$9.", `{"A":100}`, "!too large"},
		{"01 A PIC 9(4) COMP.", `{"A":10000}`, "!too large"},
		{"01 A PIC S9(4) COMP-5.", `{"A":32768}`, "!too large"},
		{"01 A COMP-1.", `{"A":16777217}`, "!precision"},
		{"01 A COMP-1.", `{"A":1e39}`, "!range"},
		{"01 A COMP-2.", `{"A":1e-400}`, "!range"},
		{"01 A PIC 9.", `{"A":1e999999999}`, "!expected a number"},
		{"01 A PIC 9.", `{"A":""}`, "!expected a number"},
		{"01 A PIC 9.", `{"A":true}`, "!expected a number"},
		{"01 A PIC X.", `{"A":1}`, "!expected a string"},
		{"01 A PIC X.", `{"A":"ab"}`, "!A: the text has 2 characters"},
		{"01 A PIC X.", `{"A":"é"}`, "!U+00E9"},
		{"01 A PIC X.", `{"A":null}`, "!A: the field is missing"},
		{"01 A PIC X.", `{"A":"a","a":"a"}`, `!no field "a"`},
		{"01 A PIC X.", `{"A":"a","A":"b"}`, "!repeated"},
		{"01 A PIC X.", `[]`, "!expected a JSON object"},
		{"01 A PIC X.", `{"A":"a"} x`, "!invalid JSON"},
		{`05 A PIC XX VALUE 'a'. 05 PIC X VALUE X"41". 05 FILLER PIC X. 05 B PIC S9V9 VALUE -1.5. 05 C PIC XXX VALUE ALL "ab". 05 G VALUE ZEROS. 10 D PIC X.`, `{}`, "a A 1uaba0"},
		{"05 G. 10 A PIC X. 05 H. 10 A PIC X.", `{"H":{"A":"}"},"G":{"A":"1"}}`, "1}"},
		{"05 A PIC X. 05 B PIC 9(5) COMP SYNC.", `{"A":"a","B":1}`, "#6100000000000001"},
		{"05 G COMP-3. 10 A PIC 9. 05 H SIGN LEADING SEPARATE. 10 B PIC S9. 10 C PIC 9.", `{"G":{"A":1},"H":{"B":2,"C":3}}`, "\x1f+23"},
		{"05 A PIC 9 OCCURS 2.", `{"A":[1]}`, "!A[1]: the field is missing"},
		{variableSource + "05 E PIC X.", `{"T":[{"V":7},{"V":8}],"E":"e"}`, "278e"},
		{variableSource, `{"T":[{"V":7},{"V":88}]}`, "!T[1].V: the number is too large"},
		{variableSource, `{"N":2,"T":[{"V":7}]}`, "!has 1 elements, and N is 2"},
		{variableSource, `{"T":[{"V":1},{"V":1},{"V":1},{"V":1}]}`, "!more than the 3"},
		{variableSource, `{}`, "!T: the field is missing"},
		{redefinesSource, `{"P":12}`, "#012F"},
		{redefinesSource, `{"TEXT":"07","NUMBER":7,"P":null}`, "07"},
		{redefinesSource, `{"TEXT":"07","NUMBER":8}`, "!conflicting"},
		{redefinesSource, `{}`, "!TEXT: the field is missing"},
	} {
		record, err := compileLayout(t, testCase[0], Options{}).Encode([]byte(testCase[1]))
		expectOutcome(t, testCase[0]+" "+testCase[1], record, err, testCase[2])
	}
	record, err := compileLayout(t, "01 A PIC XX.", ebcdic).Encode([]byte(`{"A":"ae\u0301"}`))
	expectOutcome(t, "combining accent", record, err, "#8151")
	record, err = compileLayout(t, "05 A PIC X. 05 B PIC 9 OCCURS 2.", Options{FillMissing: true}).Encode([]byte(`{"A":null,"B":[1]}`))
	expectOutcome(t, "FillMissing", record, err, " 10")
}

func TestDecode(t *testing.T) {
	for _, testCase := range [][3]string{
		{"01 A PIC 999.", "   ", `{"A":null}`},
		{"01 A PIC 999 COMP-3.", "#0000", `{"A":null}`},
		{"01 A PIC 999.", "  1", `{"A":1}`},
		{"01 A PIC 999.", "1  ", "!A: the bytes at offset 0, X'312020', are invalid"},
		{"01 A PIC 999 COMP-3.", "#1A3C", "!invalid"},
		{"01 A PIC 999 COMP-3.", "#123D", "!invalid"},
		{"01 A PIC S999 COMP-3.", "#000D", `{"A":0}`},
		{"01 A PIC 9(4) COMP.", "#FFFF", `{"A":65535}`},
		{"01 A PIC 9(4).99.", "12.5   ", `{"A":12.5}`},
		{"01 A PIC 9(4).99.", "125    ", "!invalid"},
		{"01 A PIC ZZ9.", "ERR", "!invalid"},
		{"01 A COMP-1.", "#0000C07F", "!invalid"},
		{"01 A PIC XXX.", "#610A00", `{"A":"a\n"}`},
		{"01 A PIC X.", "#C1", "!invalid"},
		{"01 A PIC XX.", "a", "!has 1 bytes, and the copybook describes 2"},
		{"01 A PIC XX.", "abc", "!has 3 bytes, and the copybook describes 2"},
		{"01 A PIC XX.", "ab \x00\r\n", `{"A":"ab"}`},
		{"05 FILLER OCCURS 2. 10 A PIC X. 05 PIC X OCCURS 2. 05 G. 10 PIC X.", "abcde", `{"FILLER":[{"A":"a"},{"A":"b"}],"G":{}}`},
		{variableSource, "17", `{"N":1,"T":[{"V":7}]}`},
		{variableSource, "17xx", `{"N":1,"T":[{"V":7}]}`},
		{variableSource, "27", "!T[1].V: the record has 2 bytes"},
		{variableSource, "4777", "!N is 4, and OCCURS allows 1 to 3"},
		{variableSource + "05 E PIC X.", "17  e", "!has 5 bytes"},
		{redefinesSource, "07", `{"TEXT":"07","NUMBER":7,"P":null}`},
		{redefinesSource, "#012F", `{"TEXT":null,"NUMBER":null,"P":12}`},
		{redefinesSource, "\ta", `{"TEXT":"\ta","NUMBER":null,"P":null}`},
		{redefinesSource, "#FFFF", "!TEXT: the bytes"},
	} {
		document, err := compileLayout(t, testCase[0], Options{}).Decode(parseRecord(testCase[1]))
		expectOutcome(t, testCase[0]+" "+testCase[1], document, err, testCase[2])
	}
	document, err := compileLayout(t, "01 A PIC 9.", Options{NullInvalid: true}).Decode([]byte("x"))
	expectOutcome(t, "NullInvalid", document, err, `{"A":null}`)
}

func TestIBMFloatsSurviveJSON(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, clause := range []string{"COMP-1", "COMP-2"} {
		layout := compileLayout(t, "01 A "+clause+".", ebcdic)
		for i := range 1000 {
			record := appendBits(nil, layout.root.fields[0], random.Uint64())
			if i%2 == 0 { // The spacing of floats changes at a power of 16.
				clear(record[1:])
			}
			record[1] = max(record[1], 0x10)
			document, _ := layout.Decode(record)
			encoded, err := layout.Encode(document)
			expectOutcome(t, string(document), encoded, err, fmt.Sprintf("#%X", record))
		}
	}
}

func FuzzCompile(f *testing.F) {
	for _, source := range append([]string{variableSource, redefinesSource, orderSource, "05 A PIC $$,$$9.99CR. 05 B COMP-2 SYNC. 05 C PIC XBX."}, equivalentSources...) {
		f.Add(source, []byte("12345678"), false)
	}
	f.Fuzz(func(t *testing.T, source string, data []byte, isEBCDIC bool) {
		options := Options{FillMissing: true}
		if isEBCDIC {
			options.Charset = "ibm037"
		}
		layout, err := Compile([]byte(source), "", options)
		if err != nil || layout.MaxSize() > 1<<16 {
			return
		}
		_, _ = layout.Encode(data)
		defaultRecord, _ := layout.Encode([]byte("{}"))
		for _, record := range [][]byte{defaultRecord, data, layout.Pad(data, layout.MaxSize())} {
			document, err := layout.Decode(record)
			if err != nil {
				continue
			}
			if !json.Valid(document) {
				t.Fatalf("Decode returned invalid JSON: %q", document)
			}
			if encoded, _ := layout.Encode(document); encoded != nil && !layout.IsVariable() && len(encoded) != layout.MaxSize() {
				t.Fatalf("Encode returned %d bytes; expected %d", len(encoded), layout.MaxSize())
			}
		}
	})
}
