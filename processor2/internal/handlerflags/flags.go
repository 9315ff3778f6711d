// Package handlerflags builds a worker.Handler from processor2's handler flags.
package handlerflags

import (
	"reflect"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/pkg/legacy"
	"github.com/weirbridge/weir/pkg/worker"
)

// Flags select the handler and its options. None has a kong default, so that an option
// set for a different handler type can be detected and rejected.
type Flags struct {
	HTTP              string    `name:"http" group:"Handler (choose one):" placeholder:"URL" help:"Send each value to this service. The response body is the result."`
	Exec              string    `group:"Handler (choose one):" placeholder:"COMMAND" help:"Pipe each value to this shell command. Its stdout is the result."`
	TCP               string    `name:"tcp" group:"Handler (choose one):" placeholder:"HOST:PORT" help:"Send each value as a frame. The next frame is the result. Needs --framing."`
	SQL               string    `name:"sql" group:"Handler (choose one):" placeholder:"URL" help:"Run --sql-statement on this postgres:// or mysql:// database. Its rows are the result."`
	Simulate          string    `group:"Handler (choose one):" placeholder:"TIME[:WEIGHT],..." help:"Return each record's value after one of these weighted delays, as in 1s:80,5s:20."`
	MaxReply          cli.Bytes `group:"With a handler:" placeholder:"${max_reply}" help:"Fail a call whose reply is longer than this."`
	OmitRecordHeaders bool      `group:"With a handler:" help:"Don't pass Kafka headers to the handler."`

	XMLFlags
	HTTPFlags
	ExecFlags
	TCPFlags
	SQLFlags
	FramingFlags
	MappingFlags
	RegistryFlags
	CopybookFlags

	// Handler sets these fields.
	secrets   []string
	batchSize int
}

// A handlerKind is a flag that selects the handler.
type handlerKind struct {
	flag, placeholder, value string
	// options is the struct of the flags that need this one.
	options    any
	newHandler func() (worker.Handler, error)
}

func (f *Flags) listKinds() []handlerKind {
	return []handlerKind{
		{"--http", "URL", f.HTTP, f.HTTPFlags, f.newHTTPHandler},
		{"--exec", "COMMAND", f.Exec, f.ExecFlags, f.newProgramHandler},
		{"--tcp", "HOST:PORT", f.TCP, f.TCPFlags, f.newTCPHandler},
		{"--sql", "URL", f.SQL, f.SQLFlags, f.newSQLHandler},
		{"--simulate", "20ms", f.Simulate, struct{}{}, func() (worker.Handler, error) { return parseSimulator(f.Simulate) }},
	}
}

// A step wraps a handler, or returns it unchanged if the step's flags are unset.
type step func(worker.Handler) (worker.Handler, error)

// listSteps returns the steps around the handler, innermost first.
func (f *Flags) listSteps() []step {
	return []step{
		f.wrapCopybook,
		// SOAP

		f.wrapMapping,

		f.wrapRegistry,
		f.wrapSourceCopybook, // A record that starts with a zero byte would look registry-framed.
	}
}

// Handler builds the selected handler. batchSize is the value of --batch. The caller
// must close the handler if it is an io.Closer, as worker.Run does.
func (f *Flags) Handler(batchSize int) (worker.Handler, error) {
	f.secrets, f.batchSize = f.listSecrets(), batchSize
	kind, err := f.selectKind()
	if err != nil {
		return nil, err
	}
	if legacy.Mode(f.ExecMode) == legacy.Batch && batchSize < 2 {
		return nil, usage.Errorf("--exec-mode batch needs a batch size, such as --batch 100")
	}
	if err := f.validateXMLArrays(); err != nil {
		return nil, err
	}
	handler, err := kind.newHandler()
	for _, wrap := range f.listSteps() {
		if err == nil {
			handler, err = wrap(handler)
		}
	}
	return handler, err
}

// selectKind returns the one kind whose flag is set, and rejects the options of the others.
func (f *Flags) selectKind() (handlerKind, error) {
	var selected []handlerKind
	var choices []string
	for _, kind := range f.listKinds() {
		choices = append(choices, kind.flag+" "+kind.placeholder)
		if kind.value != "" {
			selected = append(selected, kind)
		}
	}
	switch {
	case len(selected) == 0:
		return handlerKind{}, usage.Errorf("choose a handler: %s", strings.Join(choices, ", "))
	case len(selected) > 1:
		return handlerKind{}, usage.Errorf("choose only one of %s and %s", selected[0].flag, selected[1].flag)
	case f.TCP == "" && f.Exec == "" && f.FramingFlags != FramingFlags{}:
		return handlerKind{}, usage.Errorf("--%s needs --tcp or --exec", findSetFlag(f.FramingFlags))
	case f.Simulate != "" && (f.MaxReply != 0 || f.OmitRecordHeaders):
		return handlerKind{}, usage.Errorf("--max-reply and --omit-record-headers do not apply to --simulate")
	}
	for _, kind := range f.listKinds() {
		if kind.value == "" && !reflect.ValueOf(kind.options).IsZero() {
			return handlerKind{}, usage.Errorf("--%s needs %s", findSetFlag(kind.options), kind.flag)
		}
	}
	return selected[0], nil
}

// findSetFlag returns the name of the first flag of options that is not zero. There must be one.
func findSetFlag(options any) string {
	grammar := reflect.New(reflect.TypeOf(options))
	grammar.Elem().Set(reflect.ValueOf(options))
	flags := kong.Must(grammar.Interface(), Defaults, kong.NoDefaultHelp()).Model.Flags
	return flags[slices.IndexFunc(flags, func(flag *kong.Flag) bool { return !flag.Target.IsZero() })].Name
}
