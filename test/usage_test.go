package test

import (
	"errors"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/weirbridge/weir/internal/testutil/e2e"
)

func TestUsageErrorsPrintOneLine(t *testing.T) {
	t.Parallel()
	occupiedPort, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { occupiedPort.Close() })
	var directory string
	for _, command := range []string{"processor1", "processor2", "sourceproducer"} {
		directory = filepath.Dir(e2e.BuildCommand(t, command))
	}
	unusedAddress := e2e.FindFreeAddress(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata/commands",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", directory)
			env.Setenv("TAKEN", occupiedPort.Addr().String())
			env.Setenv("WEIR_BROKERS", unusedAddress)
			env.Setenv("WEIR_STAGE", unusedAddress)
			env.Setenv("WEIR_LISTEN", "127.0.0.1:0")
			env.Setenv("WEIR_ADMIN", "127.0.0.1:0")
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"expect_error": assertFailsWithOneLine},
	})
}

// assertFailsWithOneLine implements the script command "expect_error STATUS COMMAND ARGS...".
func assertFailsWithOneLine(ts *testscript.TestScript, _ bool, args []string) {
	err := ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || strconv.Itoa(exit.ExitCode()) != args[0] {
		ts.Fatalf("the command's error is %v; expected exit status %s", err, args[0])
	}
	if ts.ReadFile("stdout") != "" || strings.Count(ts.ReadFile("stderr"), "\n") != 1 {
		ts.Fatalf("expected one line on stderr, and nothing on stdout")
	}
}
