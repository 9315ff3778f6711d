package configfile

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/alecthomas/kong"
	"golang.org/x/text/encoding/unicode"
)

// testFlags has a flag of each kind, and those whose meaning depends on the command.
type testFlags struct {
	Topic       []string `sep:","`
	Stage       []string `sep:"," default:"127.0.0.1:7878"`
	Header      []string `sep:"none" placeholder:"'NAME: VALUE'" help:"$${NAME} is expanded."`
	HTTPStatus  []string `name:"http-status" placeholder:"CODE=OUTCOME"`
	Exec        string   `placeholder:"COMMAND"`
	TokenFile   string   `placeholder:"FILE"`
	Order       string   `enum:"key,none" default:"key"`
	TLSCert     string   `name:"tls-cert"`
	Brokers     string   `group:"Common flags:"`
	Timeout     time.Duration
	Concurrency int
	Rate        *float64
	ExactlyOnce bool

	Group, Name, Result, Sink, Admin, Listen string
}

// parseConfig applies content to the flags of command, and returns them with the notes and the error.
func parseConfig(t *testing.T, command, content string, args ...string) (testFlags, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "weir.yaml")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	var flags testFlags
	// A program's name may contain a space, so it can stand for a subcommand.
	parser := kong.Must(&flags, kong.Name(command), kong.DefaultEnvars("WEIR"))
	parsed, err := kong.Trace(parser, args)
	if err != nil || parsed.Reset() != nil {
		t.Fatal(err)
	}
	var notes []string
	file, err := Load(path, Commands{"processor2 standalone": DescribeCommands(parser.Model)[command]})
	if err == nil {
		notes, err = file.Apply(parsed)
	}
	if _, err := parsed.Apply(); err != nil {
		t.Fatal(err)
	}
	flags.TokenFile = strings.Replace(flags.TokenFile, filepath.Dir(path), "DIRECTORY", 1)
	return flags, strings.ReplaceAll(fmt.Sprint(notes, err), path, "weir.yaml")
}

func TestFlagsOverrideEnvironmentWhichOverridesFile(t *testing.T) {
	t.Setenv("WEIR_GROUP", "environment")
	t.Setenv("WEIR_NAME", "environment")
	flags, _ := parseConfig(t, standaloneCommand, "name: file\ngroup: file\nresult: file\nsink: top\ntopic: [a, b]\nprocessor2:\n  sink: section", "--name=flag", "--topic=c")
	if actual, expected := fmt.Sprintln(flags.Name, flags.Group, flags.Result, flags.Sink, flags.Topic), "flag environment file section [c]\n"; actual != expected {
		t.Errorf("got %q, expected %q", actual, expected)
	}
}

func TestValuesAreReadAsWritten(t *testing.T) {
	t.Setenv("TENANT", "acme")
	const content = `--- # A comment.
topic: [007, 1.10, no, "${TENANT}"]
group: &group 1e3
name: *group
concurrency: 010
exactly-once: On
timeout: 90s
result: |
  . as $name
  | "\($name.key) ${TENANT} $${literal}"
exec: echo ${WEIR_RECORD_KEY}
token-file: secrets/token
header:
  - Accept: a, b
  - 'Authorization: ${UNSET}'
http-status: {404: rejected}
`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(content)
	for _, variant := range []string{content, "\ufeff" + strings.ReplaceAll(content, "\n", "\r\n"), utf16, content + "---\n"} {
		f, messages := parseConfig(t, standaloneCommand, variant)
		actual := fmt.Sprintf("%q %s %s %d %t %s %s; %s; %s %q %q %s", f.Topic, f.Group, f.Name, f.Concurrency, f.ExactlyOnce, f.Timeout, f.Result, f.Exec, f.TokenFile, f.Header, f.HTTPStatus, messages)
		const expected = `["007" "1.10" "no" "acme"] 1e3 1e3 10 true 1m30s . as $name
| "\($name.key) acme ${literal}"; echo ${WEIR_RECORD_KEY}; DIRECTORY/secrets/token ["Accept: a, b" "Authorization: ${UNSET}"] ["404=rejected"] [] <nil>`
		if actual != expected {
			t.Errorf("got %s\nexpected %s", actual, expected)
		}
	}
}

func TestErrorsNameLineAndCause(t *testing.T) {
	for content, expected := range map[string]string{
		"topic: a\nconcurency: 2":             `weir.yaml:2: unknown key "concurency"; the nearest is concurrency`,
		"sourceproducer:\n  max_lag: 2":       `weir.yaml:2: unknown key "max_lag"; the nearest is max-lag`,
		"procesor1:\n  rate: 2":               "the nearest is processor1",
		"config: other.yaml":                  `unknown key "config"`,
		"processor1:\n  concurrency: 2":       "weir.yaml:2: concurrency does not apply here; move it to one of these sections: processor2",
		"all: true":                           "all does not apply here",
		"processor2:\n  try:\n    count: 1":   `write "processor2 try:" at the top level`,
		"tls-cert: a.pem":                     "weir.yaml:1: tls-cert has different meanings",
		"topic: a\ngroup: b\ntopic: c":        "weir.yaml:3: topic is already set on line 1",
		"processor1:\n\trate: 1":              "indent with spaces",
		`result: "\(.key)"`:                   "single quotes",
		"result: {id: .key}":                  "weir.yaml:1: result must be text, but YAML reads it as map",
		"result: [.key]":                      "not a list",
		"result: !important a":                "must be text",
		"topic: a\ngroup:\u00a0b\nsink: c":    "no-break space",
		"```yaml\ntopic: a\n```":              "Markdown fence",
		"sink:":                               "weir.yaml:1: sink has no value",
		"sink: null":                          "sink has no value",
		"group: ${UNSET}":                     "group uses the environment variable UNSET",
		"\ntimeout: 30":                       "weir.yaml:2: timeout: expected duration",
		"order: keys":                         "weir.yaml:1: order must be one of key,none",
		"topic:orders":                        "a space after the colon",
		"topic: orders\n---\ngroup: billing ": "a second YAML document",
	} {
		if _, actual := parseConfig(t, standaloneCommand, content); !strings.Contains(actual, expected) {
			t.Errorf("%q: got %s, expected %s", content, actual, expected)
		}
	}
}

func TestTopLevelKeysKeepPipelineMeaning(t *testing.T) {
	const content = "brokers: b\ntopic: t\ngroup: g\nsink: s\nadmin: a\nrate: 5\nlisten: 127.0.0.1:9\nprocessor2:\n  tls-cert: client\n"
	for _, test := range []struct{ command, suffix, expected, expectedNote string }{
		{stageCommand, "", "b [t] group=g sink= admin=a rate=true cert=", ""},
		{stageCommand, "exactly-once: yes", "b [t] group=g sink=s admin=a rate=true cert=", ""},
		{workerCommand, "", "b [t] group=g sink=s admin= rate=true cert=client", "weir.yaml:5: the top-level admin does not apply to processor2"},
		{workerCommand, "processor1: {exactly-once: true}", "b [t] group=g sink= admin= rate=true cert=client", ""},
		{standaloneCommand, "", "b [t] group=g sink=s admin=a rate=true cert=", ""},
		{producerCommand, "", "b [t] group=g sink= admin= rate=false cert=", "weir.yaml:6: the top-level rate does not apply to sourceproducer"},
		{"processor1 dlt dismiss", "", "b [t] group= sink= admin=a rate=false cert=", ""},
	} {
		f, notes := parseConfig(t, test.command, content+test.suffix)
		actual := fmt.Sprintf("%s %s group=%s sink=%s admin=%s rate=%t cert=%s", f.Brokers, f.Topic, f.Group, f.Sink, f.Admin, f.Rate != nil, f.TLSCert)
		if actual != test.expected || !strings.Contains(notes, test.expectedNote) {
			t.Errorf("%s with %q: got %s and %s, expected %s and %s", test.command, test.suffix, actual, notes, test.expected, test.expectedNote)
		}
		if test.command == workerCommand && fmt.Sprint(f.Stage) != "[127.0.0.1:9]" {
			t.Errorf("the worker's --stage is %s, expected the file's listen address", f.Stage)
		}
	}
}
