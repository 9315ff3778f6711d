package mskiam_test

import (
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

func TestOtherLibraryPackagesImportNoAWSPackage(t *testing.T) {
	for directory, expected := range map[string]bool{".": true, "../worker": false, "../stage": false, "../legacy": false, "../weirtest": false} {
		dependencies := testtool.Run(t, "go", "list", "-deps", directory)
		if got := strings.Contains(dependencies, "github.com/aws/") || strings.Contains(dependencies, "/sasl/aws"); got != expected {
			t.Errorf("%s imports an AWS package: got %v, expected %v", directory, got, expected)
		}
	}
}
