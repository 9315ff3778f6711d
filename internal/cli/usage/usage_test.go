package usage_test

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"

	"github.com/weirbridge/weir/internal/cli/usage"
)

func TestWrappedUsageErrorIsDetected(t *testing.T) {
	err := fmt.Errorf("start: %w", usage.Errorf("--file: %w", fs.ErrNotExist))
	if !usage.Is(err) || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%v is not a usage error, or does not wrap fs.ErrNotExist", err)
	}
	if usage.Is(fs.ErrNotExist) || usage.Is(nil) {
		t.Error("Is returned true for nil or an error that is not a usage error")
	}
}
