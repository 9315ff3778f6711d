package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/testutil/testkafka"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"sourceproducer": main})
}

func TestScripts(t *testing.T) {
	broker := testkafka.Start(t)
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("WEIR_BROKERS", broker.Address())
			env.Setenv("TOPIC", broker.NewName())
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// print-records TOPIC N waits for N records, and prints all as KEY=VALUE.
			"print-records": func(ts *testscript.TestScript, _ bool, args []string) {
				n, err := strconv.Atoi(args[1])
				ts.Check(err)
				for _, r := range broker.WaitForRecords(args[0], n) {
					fmt.Fprintf(ts.Stdout(), "%s=%s\n", r.Key, r.Value)
				}
			},
			// expect-usage-error TEXT FLAG... expects exit status 2, and one line that
			// contains TEXT.
			"expect-usage-error": func(ts *testscript.TestScript, _ bool, args []string) {
				err := ts.Exec("sourceproducer", args[1:]...)
				exit, ok := errors.AsType[*exec.ExitError](err)
				if errorOutput := ts.ReadFile("stderr"); !ok || exit.ExitCode() != 2 || strings.Count(errorOutput, "\n") != 1 || !strings.Contains(errorOutput, args[0]) {
					ts.Fatalf("the command returned %v and printed %q; expected exit status 2, and one line that names the flag", err, errorOutput)
				}
			},
		},
	})
}

// newCommand returns a sourceproducer command that is killed after 30 s.
func newCommand(t *testing.T, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	return exec.CommandContext(ctx, "sourceproducer", args...)
}

func TestStdinIsUnbufferedAndSIGINTExitsCleanly(t *testing.T) {
	t.Parallel()
	broker := testkafka.Start(t)
	topic := broker.NewTopic(1)
	command := newCommand(t, "--brokers", broker.Address(), "--topic", topic, "--file", "-")
	stdin, _ := command.StdinPipe()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	fmt.Fprintln(stdin, "a")
	broker.WaitForRecords(topic, 1)
	if err := errors.Join(command.Process.Signal(os.Interrupt), command.Wait()); err != nil {
		t.Error(err)
	}
}

func TestSIGINTInterruptsBrokerWait(t *testing.T) {
	t.Parallel()
	broker := testkafka.StartFake(t)
	broker.Fake.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
		broker.Fake.KeepControl()
		return nil, errors.New("close the connection"), true
	})
	command := newCommand(t, "--brokers", broker.Address(), "--topic", "orders", "--count", "1")
	stderr, _ := command.StderrPipe()
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	errorOutput := bufio.NewScanner(stderr)
	if errorOutput.Scan(); !strings.Contains(errorOutput.Text(), "waiting") {
		t.Errorf("the first log line is %q, expected a wait for the broker", errorOutput.Text())
	}
	_ = command.Process.Signal(os.Interrupt)
	for errorOutput.Scan() && !strings.Contains(errorOutput.Text(), "interrupted") {
		t.Log(errorOutput.Text())
	}
	if err := command.Wait(); command.ProcessState.ExitCode() != 1 || !strings.Contains(errorOutput.Text(), "records written: 0") {
		t.Errorf("got %v and stderr %q, expected exit status 1 and 0 records written", err, errorOutput.Text())
	}
}
