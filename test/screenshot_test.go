package test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/go-rod/rod/lib/proto"

	"github.com/weirbridge/weir/internal/testutil/testbrowser"
)

// saveScreenshots saves page in both themes and two widths, if WEIR_TEST_SCREENSHOTS names a directory.
func saveScreenshots(t *testing.T, page *testbrowser.Page) {
	directory := os.Getenv("WEIR_TEST_SCREENSHOTS")
	if directory == "" {
		return
	}
	for _, theme := range []string{"light", "dark"} {
		if err := (proto.EmulationSetEmulatedMedia{Features: []*proto.EmulationMediaFeature{{Name: "prefers-color-scheme", Value: theme}}}).Call(page); err != nil {
			t.Fatal(err)
		}
		for width, height := range map[int]int{390: 3600, 1280: 1700} {
			page.Resize(width, height)
			page.MustScreenshot(filepath.Join(directory, fmt.Sprintf("%s-%d.png", theme, width)))
		}
	}
}
