//go:build cobrix

package copybook

import (
	"bytes"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// normalizeSample converts a value to the conventions of Cobrix's expected files: "_" in names, no
// leading spaces, no empty or null fields, and no level for a FILLER group.
func normalizeSample(value any) any {
	switch value := value.(type) {
	case string:
		return strings.TrimSpace(value)
	case []any:
		for i := range value {
			value[i] = normalizeSample(value[i])
		}
	case map[string]any:
		normalized := map[string]any{}
		for name, member := range value {
			switch member = normalizeSample(member); {
			case reflect.DeepEqual(member, map[string]any{}):
			case strings.HasPrefix(name, "FILLER_"):
				maps.Copy(normalized, member.(map[string]any))
			case member != nil && member != "" && name != "File_Id" && name != "Record_Id":
				normalized[strings.ReplaceAll(name, "-", "_")] = member
			}
		}
		return normalized
	}
	return value
}

// TestCobrixSamples needs -tags cobrix and WEIR_TEST_COBRIX, a directory with data/test1, test19 and test7 of
// github.com/AbsaOSS/cobrix under the names below. The files are not part of this repository.
func TestCobrixSamples(t *testing.T) {
	directory := os.Getenv("WEIR_TEST_COBRIX")
	if directory == "" {
		t.Fatal("WEIR_TEST_COBRIX is not set")
	}
	readFile := func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(directory, name))
		if err != nil {
			t.Fatal(err)
		}
		return data
	}
	for name, expectedFile := range map[string]string{"accounts": "accounts.expected.jsonl", "display": "display.expected.jsonl", "fillers": "fillers.expected.txt"} {
		layout := compileLayout(t, string(readFile(name+".cpy")), Options{Charset: "ibm037", NullInvalid: name == "display"})
		records, expectedJSON := readFile(name+".dat"), bytes.TrimSpace(readFile(expectedFile))
		if expectedJSON[0] != '[' {
			expectedJSON = []byte("[" + strings.ReplaceAll(string(expectedJSON), "\n", ",") + "]")
		}
		var expectedValues []map[string]any
		if err := json.Unmarshal(expectedJSON, &expectedValues); err != nil || len(expectedValues) == 0 {
			t.Fatalf("%s has no values: %v", expectedFile, err)
		}
		var actualValues []any
		for record := range slices.Chunk(records, layout.MaxSize()) {
			document, err := layout.Decode(record)
			var actual map[string]any
			if err != nil || json.Unmarshal(document, &actual) != nil {
				t.Fatalf("%s record %d is %s, %v", name, len(actualValues), document, err)
			}
			actualValues = append(actualValues, normalizeSample(actual))
		}
		for i, expected := range expectedValues {
			if name == "display" && i == 5 {
				delete(expected, "WS_AMOUNT_FRACTION") // Cobrix reads these spaces as 0.00, but those of an integer as null.
			}
			candidates, normalized := actualValues[i:i+1], normalizeSample(expected)
			if name == "fillers" { // Its expected file is sorted by amount.
				candidates = actualValues
			}
			if !slices.ContainsFunc(candidates, func(actual any) bool { return reflect.DeepEqual(actual, normalized) }) {
				t.Errorf("%s: no record matches expected value %d, %v", name, i, normalized)
			}
		}
		t.Logf("%s: compared %d records", name, len(expectedValues))
	}
}
