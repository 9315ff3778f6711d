// Package install tests each installation method, the deployment files, and the commands and links in
// the docs.
package install

import (
	"os"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
)

func TestMain(m *testing.M) {
	os.Exit(e2e.Main(m, "8"))
}
