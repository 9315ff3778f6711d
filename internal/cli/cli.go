// Package cli implements what Weir's commands have in common: shared flags, logging,
// signal handling, help and exit statuses.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/text"
)

const (
	exitSuccess = 0
	exitFailure = 1
	exitUsage   = 2

	envPrefix = "WEIR"
)

// CommonFlags holds the flags that every command takes. Embed it in the grammar.
type CommonFlags struct {
	Config string `group:"Common flags:" placeholder:"FILE" help:"Read default flags from this YAML file."`
	// Brokers is empty unless given, so that a config file's bootstrap.servers can apply.
	Brokers     []string         `group:"Common flags:" sep:"," placeholder:"HOST:PORT" help:"Kafka bootstrap brokers. Default: bootstrap.servers in --kafka-config, or 127.0.0.1:9092."`
	KafkaConfig string           `group:"Common flags:" placeholder:"FILE" help:"Kafka client settings, such as TLS and SASL, as a .properties file."`
	LogLevel    string           `group:"Common flags:" enum:"debug,info,warn,error" default:"info" placeholder:"LEVEL" help:"debug, info, warn or error."`
	LogFormat   string           `group:"Common flags:" enum:"auto,text,json" default:"auto" placeholder:"FORMAT" help:"text, json, or auto: text on a terminal and JSON otherwise."`
	Version     kong.VersionFlag `group:"Common flags:" env:"-" help:"Print the version and exit."`

	DescribeFlags describeFlagsFlag `hidden:"" env:"-"`
}

// Streams are a command's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Main parses os.Args into grammar, runs the chosen command's Run method, and
// exits: 0 if it returns nil, 2 for a bad flag or a usage error, otherwise 1.
// common points at the CommonFlags embedded in grammar.
//
// Every flag is also the environment variable WEIR_<FLAG>. A repeatable flag
// is split at commas only if its tag says sep:",". A command tagged
// default:"withargs" has its flags shown in the top-level help.
//
// Run methods may take a context.Context, Streams, *CommonFlags, *zap.Logger, and a
// *configfile.File that is nil without --config. The
// context is canceled by the first SIGINT or SIGTERM. A second signal exits immediately.
func Main(name, description string, grammar any, common *CommonFlags, options ...kong.Option) {
	os.Exit(runCommand(name, description, grammar, common, options))
}

func runCommand(name, description string, grammar any, common *CommonFlags, options []kong.Option) int {
	streams := Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr}
	printError := func(message string) {
		// errors.Join separates messages with newlines, which are replaced to keep the error on
		// one line.
		fmt.Fprintf(streams.Err, "%s: %s\n", name, text.Sanitize(strings.ReplaceAll(message, "\n", "; "), 0))
	}

	unsetEmptyVariables()
	var config configLoader
	parser := kong.Must(grammar, append([]kong.Option{
		kong.Name(name),
		kong.Description(description),
		kong.Vars{"version": name + " " + Version()},
		kong.DefaultEnvars(envPrefix),
		kong.PostBuild(disableCommaSplitting),
		kong.WithBeforeResolve(config.applyFile),
		kong.Help(printHelp),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}),
		kong.ValueFormatter(describeFlag),
	}, options...)...)
	args := os.Args[1:]
	if len(args) > 0 && args[0] == "help" {
		args = append(args[1:], "--help")
	}
	misspellings := findMisspeltVariables(parser.Model)
	command, err := parser.Parse(args)
	if err != nil {
		message := fmt.Sprintf("%s (see %s --help)", formatParseError(err, parser.Model, args), getCommandPath(name, err))
		printError(strings.Join(append([]string{message}, misspellings...), "; "))
		return exitUsage
	}

	log := common.NewLogger(streams.Err)
	for _, message := range misspellings {
		log.Warn(message)
	}
	for _, message := range config.notes {
		log.Info(message)
	}
	ctx := newSignalContext(func() {
		printError("exiting immediately after a second signal")
		os.Exit(exitFailure)
	})
	command.BindTo(ctx, (*context.Context)(nil))
	err = command.Run(streams, common, config.file, log)
	switch {
	case err == nil:
		return exitSuccess
	case usage.Is(err):
		printError(err.Error())
		return exitUsage
	case common.LogFormat == "json":
		log.Error("failed", zap.Error(err))
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		printError(strings.ReplaceAll(err.Error(), context.Canceled.Error(), "interrupted"))
	default:
		printError(err.Error())
	}
	return exitFailure
}

// newSignalContext returns a context that is canceled by the first SIGINT or SIGTERM, and
// calls onSecondSignal at the next. Its goroutine runs until the process exits.
func newSignalContext(onSecondSignal func()) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		cancel()
		// timeout(1) and `go run` can deliver one request to stop as two signals.
		for firstSignalTime := time.Now(); time.Since(firstSignalTime) < 100*time.Millisecond; {
			<-signals
		}
		onSecondSignal()
	}()
	return ctx
}

// unsetEmptyVariables unsets each empty WEIR_ variable. Compose files and Helm charts
// produce them for settings that have no value.
func unsetEmptyVariables() {
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); value == "" && strings.HasPrefix(name, envPrefix+"_") {
			_ = os.Unsetenv(name) // os.Unsetenv cannot fail for a name that is set.
		}
	}
}

// disableCommaSplitting disables kong's default splitting of repeatable flags, which would
// parse --header 'Accept: a, b' as two headers.
func disableCommaSplitting(parser *kong.Kong) error {
	return kong.Visit(parser.Model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok {
			if !flag.Tag.Has("sep") {
				flag.Tag.Sep = -1
			}
			if !flag.Tag.Has("mapsep") {
				flag.Tag.MapSep = -1
			}
		}
		return next(nil)
	})
}

// getCommandPath returns the command whose --help is relevant to the parse error err.
func getCommandPath(name string, err error) string {
	if parseErr, ok := errors.AsType[*kong.ParseError](err); ok && parseErr.Context != nil {
		if selected := parseErr.Context.Selected(); selected != nil && selected.Tag.Default == "" {
			return selected.FullPath()
		}
	}
	return name
}
