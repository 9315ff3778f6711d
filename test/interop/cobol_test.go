package interop

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/adapter/copybook"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// A cell carries one value to or from the oracle without the codec: a sign, 18 integer digits and
// 18 decimal places, or text.
const cellSize = 37

// oracleProgram reads a record and a table of cells. It writes the record that it builds from those
// cells, and the cells that it extracts from the input record.
const oracleProgram = `IDENTIFICATION DIVISION. PROGRAM-ID. ORACLE.
ENVIRONMENT DIVISION. INPUT-OUTPUT SECTION. FILE-CONTROL.
SELECT INPUTS ASSIGN TO "%[1]s/input" ORGANIZATION IS SEQUENTIAL.
SELECT OUTPUTS ASSIGN TO "%[1]s/output" ORGANIZATION IS SEQUENTIAL.
DATA DIVISION. FILE SECTION.
FD INPUTS. 01 INPUT-ROW. 05 INPUT-RECORD PIC X(%[2]d).
  05 INPUT-TEXT PIC X(37) OCCURS %[3]d.
01 FILLER. 05 FILLER PIC X(%[2]d).
  05 INPUT-NUMBER PIC S9(18)V9(18) SIGN LEADING SEPARATE OCCURS %[3]d.
FD OUTPUTS. 01 OUTPUT-ROW. 05 OUTPUT-RECORD PIC X(%[2]d).
  05 OUTPUT-TEXT PIC X(37) OCCURS %[3]d.
01 FILLER. 05 FILLER PIC X(%[2]d).
  05 OUTPUT-NUMBER PIC S9(18)V9(18) SIGN LEADING SEPARATE OCCURS %[3]d.
WORKING-STORAGE SECTION.
COPY "%[1]s/record.cpy".
PROCEDURE DIVISION.
OPEN INPUT INPUTS OUTPUT OUTPUTS
PERFORM FOREVER
READ INPUTS AT END EXIT PERFORM END-READ
MOVE 9 TO TAIL-COUNT MOVE INPUT-RECORD TO R
%[4]s
MOVE 9 TO TAIL-COUNT MOVE SPACES TO R
%[5]s
MOVE R TO OUTPUT-RECORD WRITE OUTPUT-ROW
END-PERFORM
CLOSE INPUTS OUTPUTS STOP RUN.
`

// A cobolField is a generated entry. It is a group if it has children.
type cobolField struct {
	name, clauses     string
	occurs            int
	children          []*cobolField
	digitCount, scale int
	isSigned, isFloat bool
	textLength        int
}

// editedFields have every insertion and suppression symbol.
var editedFields = []cobolField{
	{clauses: "PIC ZZZ,ZZ9.99", digitCount: 8, scale: 2},
	{clauses: "PIC Z(4).ZZ", digitCount: 6, scale: 2},
	{clauses: "PIC -Z(5)9", digitCount: 6, isSigned: true},
	{clauses: "PIC +9(3).9(3)", digitCount: 6, scale: 3, isSigned: true},
	{clauses: "PIC ZZ9.9-", digitCount: 4, scale: 1, isSigned: true},
	{clauses: "PIC ZZ9+", digitCount: 3, isSigned: true},
	{clauses: "PIC $$$,$$9.99CR", digitCount: 7, scale: 2, isSigned: true},
	{clauses: "PIC $**,**9.99BDB", digitCount: 7, scale: 2, isSigned: true},
	{clauses: "PIC ***.**", digitCount: 5, scale: 2},
	{clauses: "PIC ---,--9.99", digitCount: 7, scale: 2, isSigned: true},
	{clauses: "PIC ++++.++", digitCount: 5, scale: 2, isSigned: true},
	{clauses: "PIC $$$9-", digitCount: 3, isSigned: true}, // For -$$$9, GnuCOBOL 3.1 writes a minus before a positive value.
	{clauses: "PIC 99/99B99", digitCount: 6},
	{clauses: "PIC ZZ9.99 BLANK WHEN ZERO", digitCount: 5, scale: 2},
	{clauses: "PIC 9(4) BLANK WHEN ZERO", digitCount: 4},
}

type cobolGenerator struct {
	*rand.Rand
	source     strings.Builder
	fieldCount int
	// references, fields and cells describe the last generated record's elementary values.
	references []string
	fields     []*cobolField
	cells      []string
}

func (g *cobolGenerator) generateElementary() *cobolField {
	switch g.IntN(10) {
	case 0:
		length := 1 + g.IntN(12)
		return &cobolField{clauses: fmt.Sprintf("PIC X(%d)", length), textLength: length}
	case 1:
		return &cobolField{clauses: []string{"COMP-1", "COMP-2"}[g.IntN(2)], isFloat: true}
	}
	f := &cobolField{digitCount: 1 + g.IntN(18), isSigned: g.IntN(3) > 0}
	usages := []string{"", "COMP", "COMP-3", "COMP-3", "COMP-5", "BINARY"}
	if f.clauses = "PIC "; f.isSigned {
		f.clauses, usages = "PIC S", append(usages, "SIGN LEADING", "SIGN LEADING SEPARATE", "SIGN TRAILING SEPARATE")
	}
	switch scalingCount := 1 + g.IntN(3); {
	case f.digitCount < 15 && g.IntN(10) == 0:
		f.scale, f.clauses = -scalingCount, f.clauses+fmt.Sprintf("9(%d)P(%d)", f.digitCount, scalingCount)
	case f.digitCount < 15 && g.IntN(10) == 0:
		f.scale, f.clauses = f.digitCount+scalingCount, f.clauses+fmt.Sprintf("VP(%d)9(%d)", scalingCount, f.digitCount)
	default:
		f.scale = g.IntN(f.digitCount + 1)
		f.clauses += strings.Repeat("9", f.digitCount-f.scale) + "V" + strings.Repeat("9", f.scale)
	}
	// GnuCOBOL 3.1 counts P as a stored digit of COMP-3, and reads the sign nibble as a digit.
	if usage := usages[g.IntN(len(usages))]; usage != "COMP-3" || !strings.Contains(f.clauses, "P(") {
		f.clauses += " " + usage
	}
	return f
}

func (g *cobolGenerator) writeEntry(f *cobolField, level int) *cobolField {
	g.fieldCount++
	f.name = fmt.Sprint("F-", g.fieldCount)
	if f.occurs > 0 {
		f.clauses += fmt.Sprint(" OCCURS ", f.occurs)
	}
	fmt.Fprintf(&g.source, "%02d %s %s.\n", level, f.name, f.clauses)
	return f
}

func (g *cobolGenerator) generateFields(level, count int) (fields []*cobolField) {
	for range count {
		f, isGroup := &cobolField{}, level < 15 && g.IntN(10) == 0
		if !isGroup {
			f = g.generateElementary()
		}
		if g.IntN(8) == 0 {
			f.occurs = 2
		}
		if fields = append(fields, g.writeEntry(f, level)); isGroup {
			f.children = g.generateFields(level+5, 1+g.IntN(3))
		}
		switch choice := g.IntN(12); {
		case choice == 0:
			fmt.Fprintf(&g.source, "%02d FILLER PIC X(%d).\n", level, 1+g.IntN(3))
		case choice == 1 && f.occurs == 0:
			fmt.Fprintf(&g.source, "%02d FILLER REDEFINES %s PIC X.\n", level, f.name)
		}
	}
	return fields
}

// generateValue returns one occurrence's JSON, as Decode writes it.
func (g *cobolGenerator) generateValue(f *cobolField, subscripts string) string {
	if f.children != nil {
		return "{" + g.generateMembers(f.children, subscripts) + "}"
	}
	reference := f.name
	if subscripts != "" {
		reference += "(" + subscripts + ")"
	}
	g.references, g.fields = append(g.references, reference), append(g.fields, f)
	if f.textLength > 0 {
		text := make([]byte, g.IntN(f.textLength+1))
		for i := range text {
			text[i] = `az09"\.,{}`[g.IntN(10)]
		}
		g.cells = append(g.cells, fmt.Sprintf("%-*s", cellSize, text))
		quoted, _ := json.Marshal(string(text))
		return string(quoted)
	}
	digits := "0"
	for range min(g.IntN(2*f.digitCount+2), f.digitCount) {
		digits += fmt.Sprint(g.IntN(10))
	}
	value, _ := new(big.Rat).SetString(fmt.Sprintf("%se%d", digits, -f.scale))
	if f.isSigned && g.IntN(2) == 0 {
		value.Neg(value)
	}
	text := value.FloatString(max(0, f.scale))
	if f.isFloat { // Quarters are exact in binary.
		value.SetFrac64(g.Int64N(8000)-4000, 4)
		approximation, _ := value.Float64()
		text = fmt.Sprint(approximation)
	}
	sign := map[bool]string{true: "-", false: "+"}[value.Sign() < 0]
	g.cells = append(g.cells, fmt.Sprintf("%s%036s", sign, strings.Replace(value.Abs(value).FloatString(18), ".", "", 1)))
	return text
}

func (g *cobolGenerator) generateMembers(fields []*cobolField, subscripts string) string {
	var members []string
	for _, f := range fields {
		var elements []string
		for i := range f.occurs {
			elements = append(elements, g.generateValue(f, fmt.Sprint(subscripts, " ", i+1)))
		}
		value := "[" + strings.Join(elements, ",") + "]"
		if f.occurs == 0 {
			value = g.generateValue(f, subscripts)
		}
		members = append(members, fmt.Sprintf("%q:%s", f.name, value))
	}
	return strings.Join(members, ",")
}

func TestCopybookCodecAgreesWithGnuCOBOL(t *testing.T) {
	testtool.SkipUnlessLong(t)
	for seed, dialect := range []struct {
		compilerFlags string
		options       copybook.Options
	}{
		{"", copybook.Options{}},
		{"-fsign=EBCDIC -fbinary-size=2-4-8", copybook.Options{Sign: "ebcdic", BinarySize: "2-4-8"}},
		{"-fbinary-size=1--8", copybook.Options{BinarySize: "1-8"}},
	} {
		t.Run(cmp.Or(dialect.compilerFlags, "default"), func(t *testing.T) {
			t.Parallel()
			compareWithGnuCOBOL(t, &cobolGenerator{Rand: rand.New(rand.NewPCG(uint64(seed), 0))}, strings.Fields(dialect.compilerFlags), dialect.options)
		})
	}
}

func compareWithGnuCOBOL(t *testing.T, g *cobolGenerator, compilerFlags []string, options copybook.Options) {
	const recordCount = 200
	g.source.WriteString("01 R.\n05 FILLER PIC X.\n")
	fields := []*cobolField{g.writeEntry(&cobolField{clauses: "PIC S9(9) COMP SYNC", digitCount: 9, isSigned: true}, 5)}
	fields = append(fields, g.generateFields(5, 100)...)
	for _, f := range editedFields {
		fields = append(fields, g.writeEntry(&f, 5))
	}
	g.source.WriteString("05 TAIL-COUNT PIC 9 COMP-3.\n05 TAIL PIC X OCCURS 0 TO 9 DEPENDING ON TAIL-COUNT.\n")
	layout, err := copybook.Compile([]byte(g.source.String()), "", options)
	if err != nil {
		t.Fatal(err)
	}
	var input []byte
	var documents []string
	for i := range recordCount {
		g.references, g.fields, g.cells = nil, nil, nil
		members, tail := g.generateMembers(fields, ""), strings.Join(slices.Repeat([]string{`"t"`}, i%10), ",")
		g.cells = append(g.cells, fmt.Sprintf("+%018d%018d", i%10, 0))
		documents = append(documents, fmt.Sprintf(`{%s,"TAIL-COUNT":%d,"TAIL":[%s]}`, members, i%10, tail))
		record, err := layout.Encode([]byte(documents[i]))
		if err != nil {
			t.Fatal(err)
		}
		input = append(append(input, layout.Pad(record, layout.MaxSize())...), strings.Join(g.cells, "")...)
	}
	g.references, g.fields = append(g.references, "TAIL-COUNT"), append(g.fields, &cobolField{})
	var extractions, assignments string
	for i, reference := range g.references {
		cell := fmt.Sprintf("%s(%d)", map[bool]string{true: "TEXT", false: "NUMBER"}[g.fields[i].textLength > 0], i+1)
		extractions += fmt.Sprintf("MOVE %s TO OUTPUT-%s\n", reference, cell)
		assignments += fmt.Sprintf("MOVE INPUT-%s TO %s\n", cell, reference)
	}
	assignments += "PERFORM VARYING TALLY FROM 1 BY 1 UNTIL TALLY > TAIL-COUNT MOVE 't' TO TAIL(TALLY) END-PERFORM"
	directory := t.TempDir()
	program := fmt.Sprintf(oracleProgram, directory, layout.MaxSize(), len(g.cells), extractions, assignments)
	for name, content := range map[string]string{"record.cpy": g.source.String(), "oracle.cob": program, "input": string(input)} {
		if err := os.WriteFile(filepath.Join(directory, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	binary := filepath.Join(directory, "oracle")
	testtool.Run(t, "cobc", append(compilerFlags, "-free", "-x", "-o", binary, binary+".cob")...)
	testtool.Run(t, binary)
	output, err := os.ReadFile(filepath.Join(directory, "output"))
	if err != nil || len(output) != len(input) {
		t.Fatalf("the oracle wrote %d bytes, %v; expected %d", len(output), err, len(input))
	}
	rowSize := len(input) / recordCount
	for i, expected := range documents {
		inputRow, outputRow := input[i*rowSize:], output[i*rowSize:]
		for j, f := range g.fields {
			start := layout.MaxSize() + j*cellSize
			if strings.HasSuffix(f.clauses, "BDB") { // GnuCOBOL 3.1 writes this sign, but does not read it.
				outputRow[start] = inputRow[start]
			}
			if actual, expected := outputRow[start:][:cellSize], inputRow[start:][:cellSize]; !bytes.Equal(actual, expected) {
				t.Errorf("record %d: GnuCOBOL read %s %s as %s; expected %s", i, f.name, f.clauses, actual, expected)
			}
		}
		document, err := layout.Decode(outputRow[:layout.MaxSize()])
		if err != nil {
			t.Fatalf("record %d: %v", i, err)
		}
		if index := findFirstDifference(document, []byte(expected)); index >= 0 {
			t.Errorf("record %d: Weir read %.70s; expected %.70s", i, document[max(0, index-30):], expected[max(0, index-30):])
		}
		const slackEnd = 4 // The SYNC field's slack bytes are unspecified.
		if index := findFirstDifference(inputRow[slackEnd:layout.MaxSize()], outputRow[slackEnd:layout.MaxSize()]); index >= 0 {
			t.Errorf("record %d: at offset %d, Weir wrote %.20q and GnuCOBOL %.20q", i, index, inputRow[index:], outputRow[index:])
		}
		if t.Failed() {
			t.FailNow()
		}
	}
}

// findFirstDifference returns -1 if a and b are equal.
func findFirstDifference(a, b []byte) int {
	if bytes.Equal(a, b) {
		return -1
	}
	index := 0
	for index < min(len(a), len(b)) && a[index] == b[index] {
		index++
	}
	return index
}
