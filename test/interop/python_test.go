package interop

import (
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testtool"
)

//go:embed requirements.txt
var pythonRequirements []byte

// getPython returns the interpreter of a cached virtual environment that has requirements.txt.
func getPython(t testing.TB) string {
	t.Helper()
	testtool.Require(t, "python3")
	interpreter, err := createVirtualEnvironment()
	if err != nil {
		t.Fatal(err)
	}
	return interpreter
}

var createVirtualEnvironment = sync.OnceValues(func() (string, error) {
	cacheDirectory, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256(pythonRequirements)
	directory := filepath.Join(cacheDirectory, "weir", fmt.Sprintf("python-%x", digest[:6]))
	interpreter, completionMarker := filepath.Join(directory, "bin", "python"), filepath.Join(directory, "complete")
	if _, err := os.Stat(completionMarker); err == nil {
		return interpreter, nil
	}
	for _, command := range [][]string{
		{"python3", "-m", "venv", directory},
		{interpreter, "-m", "pip", "install", "--quiet", "--no-compile", "--requirement", "requirements.txt"},
	} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%v: %w\n%s", command, err, output)
		}
	}
	return interpreter, os.WriteFile(completionMarker, nil, 0o600)
})
