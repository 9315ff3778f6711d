// Package interop tests Weir's commands against servers and clients from other projects, and
// runs the recipes of docs/recipes.md. Every test needs WEIR_TEST_LONG=1.
package interop

import (
	"os"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
)

func TestMain(m *testing.M) { os.Exit(e2e.Main(m, "6")) }
