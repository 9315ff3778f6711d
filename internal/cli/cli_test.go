package cli_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/usage"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"sample": func() {
		var grammar struct {
			Serve serveCommand `cmd:"" default:"withargs" help:"Serve topics."`
			Log   logCommand   `cmd:"" help:"Log a message."`
			Stop  stopCommand  `cmd:"" help:"Signal itself."`
			cli.CommonFlags
		}
		cli.Main("sample", "A sample.", &grammar, &grammar.CommonFlags)
	}})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{Dir: "testdata"})
}

type serveCommand struct {
	Topic  []string  `required:"" help:"A topic."`
	Buffer cli.Bytes `default:"64MiB" placeholder:"SIZE" help:"Look-ahead."`
}

func (s *serveCommand) Run(streams cli.Streams, common *cli.CommonFlags) error {
	switch s.Topic[0] {
	case "invalid":
		return usage.Errorf("invalid topic")
	case "failing":
		return errors.Join(errors.New("first\x1b[2J"), errors.New("second"))
	}
	_, err := fmt.Fprintf(streams.Out, "%q %d %q\n", s.Topic, s.Buffer, common.Brokers)
	return err
}

type logCommand struct{}

func (logCommand) Run(log *zap.Logger) error {
	const unsafeText = "a\nb\x1b\u009b\u202e"
	log.Debug("detail")
	log.Error(unsafeText, zap.String("key", unsafeText), zap.Duration("took", 1500*time.Millisecond))
	return nil
}

type stopCommand struct{ Twice bool }

func (s stopCommand) Run(ctx context.Context, streams cli.Streams) error {
	if err := syscall.Kill(os.Getpid(), syscall.SIGTERM); err != nil {
		return err
	}
	<-ctx.Done()
	fmt.Fprintln(streams.Out, "draining")
	if s.Twice {
		// Signals within 100 ms of the first are ignored, so repeat until the process exits.
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
			if err := syscall.Kill(os.Getpid(), syscall.SIGINT); err != nil {
				return err
			}
		}
	}
	return nil
}
