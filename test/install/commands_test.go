package install

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// A shellCommand is one simple command of a script.
type shellCommand struct {
	words     []string // words holds the shell words, with quotes removed.
	isLiteral bool     // isLiteral is true if the command has no variable, substitution, redirection or pipe.
}

func (c shellCommand) String() string { return strings.Join(c.words, " ") }

// parseShellCommands parses script, and normalizes `go run ./processor1` to processor1.
func parseShellCommands(script string) ([]shellCommand, error) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "")
	if err != nil {
		return nil, err
	}
	var results []shellCommand
	syntax.Walk(file, func(node syntax.Node) bool {
		statement, ok := node.(*syntax.Stmt)
		if !ok {
			return true
		}
		callExpr, ok := statement.Cmd.(*syntax.CallExpr)
		if !ok || len(callExpr.Args) == 0 {
			return true
		}
		c := shellCommand{isLiteral: slices.Contains(file.Stmts, statement) && len(statement.Redirs)+len(callExpr.Assigns) == 0}
		for _, word := range callExpr.Args {
			literal, err := expand.Literal(&expand.Config{NoUnset: true}, word)
			c.words, c.isLiteral = append(c.words, literal), c.isLiteral && err == nil
		}
		for name, directory := range packageDirectories {
			if len(c.words) > 2 && slices.Equal(c.words[:3], []string{"go", "run", "./" + directory}) {
				c.words = append([]string{name}, c.words[3:]...)
			}
		}
		results = append(results, c)
		return true
	})
	return results, nil
}

// splitSubcommand returns the name of the Weir command that c runs, such as "processor1 dlt list", and
// its arguments. The name is "" for any other program.
func (c shellCommand) splitSubcommand(t testing.TB) (commandName string, args []string) {
	t.Helper()
	for i, word := range c.words {
		// A container's command follows docker's or kubectl's own arguments.
		if name := filepath.Base(word); packageDirectories[name] != "" && (i == 0 || c.words[0] == "docker" || c.words[0] == "kubectl") {
			commandName, args = name, c.words[i+1:]
			for _, subcommand := range getHelp(t, name).commands {
				if words := strings.Fields(subcommand.term); len(args) >= len(words) && slices.Equal(args[:len(words)], words) {
					return name + " " + subcommand.term, args[len(words):]
				}
			}
			break
		}
	}
	return commandName, args
}

// listFlagNames returns the names of the long flags among args, as typed or in a synopsis.
func listFlagNames(args []string) []string {
	var names []string
	for _, arg := range args {
		if arg = strings.TrimLeft(arg, "[("); strings.HasPrefix(arg, "--") && flagNamePattern.MatchString(arg) {
			names = append(names, flagNamePattern.FindString(arg))
		}
	}
	return names
}

func TestDocumentedFlagsExist(t *testing.T) {
	t.Parallel()
	checkedCount := 0
	for _, p := range readAllPages(t) {
		var results []shellCommand
		for _, block := range slices.Concat(p.blocks["sh"], p.blocks["bash"]) {
			parsed, err := parseShellCommands(block)
			if err != nil {
				t.Errorf("%s: a block is not valid shell: %v\n%s", p.path, err, block)
			}
			results = append(results, parsed...)
		}
		for _, span := range p.spans {
			parsed, _ := parseShellCommands(span) // Most inline code isn't shell.
			results = append(results, parsed...)
		}
		for _, c := range results {
			if strings.HasPrefix(c.words[0], "scripts/") {
				if _, err := os.Stat(filepath.Join(repositoryRoot, c.words[0])); err != nil {
					t.Errorf("%s: `%s`: there is no such script", p.path, c)
				}
			}
			commandName, args := c.splitSubcommand(t)
			if commandName == "" {
				continue
			}
			for _, name := range listFlagNames(args) {
				checkedCount++
				if _, ok := getHelp(t, commandName).findFlag(name); !ok {
					t.Errorf("%s: `%s`: %s has no flag %s", p.path, c, commandName, name)
				}
			}
		}
	}
	if checkedCount == 0 {
		t.Error("the docs contain 0 flags to check; expected at least 1")
	}
}

var (
	// userResourcePattern matches the help term of a flag whose value is a user's file, command or
	// address.
	userResourcePattern = regexp.MustCompile(`=(FILE|PATH|DIR|URL|COMMAND|ADDR|HOST:PORT|"?127\.)`)
	synopsisPattern     = regexp.MustCompile(`^[\[(|]|…|^[A-Z][A-Z:]*$`)
)

// isRunnable reports whether a documented command needs only a broker and a stage.
func (c shellCommand) isRunnable(t testing.TB) bool {
	t.Helper()
	commandName, args := c.splitSubcommand(t)
	if !c.isLiteral || packageDirectories[c.words[0]] == "" || commandName == "broker" || commandName == "processor1 skip" || commandName == "processor1 retry" {
		return false
	}
	for _, name := range listFlagNames(args) {
		r, ok := getHelp(t, commandName).findFlag(name)
		if usesStandardTool := name == "--exec" && slices.Contains(args, "tr a-z A-Z"); !ok || userResourcePattern.MatchString(r.term) && !usesStandardTool {
			return false
		}
	}
	return !slices.ContainsFunc(args, synopsisPattern.MatchString)
}

// getFlagValue returns the value of the flag name in args, or fallback if it is absent.
func getFlagValue(args []string, name, fallback string) string {
	for i, arg := range args {
		if after, ok := strings.CutPrefix(arg, name+"="); ok {
			return after
		} else if arg == name && i+1 < len(args) {
			return args[i+1]
		}
	}
	return fallback
}

func TestDocumentedCommandsRun(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	seen := map[string]bool{}
	for _, p := range readAllPages(t) {
		for _, block := range p.blocks["sh"] {
			parsed, _ := parseShellCommands(block) // TestDocumentedFlagsExist reports parse errors.
			for _, c := range parsed {
				if c.isRunnable(t) && !seen[c.String()] {
					seen[c.String()] = true
					t.Run(p.path+" "+c.String(), func(t *testing.T) {
						t.Parallel()
						runDocumentedCommand(t, c)
					})
				}
			}
		}
	}
	if len(seen) == 0 {
		t.Error("the docs contain 0 runnable commands; expected at least 1")
	}
}

// runDocumentedCommand runs c with its own broker and stage. c must exit with 0, either by itself or
// on SIGTERM after it has started working.
func runDocumentedCommand(t *testing.T, c shellCommand) {
	commandName, args := c.splitSubcommand(t)
	topics, sink := strings.Split(getFlagValue(args, "--topic", "orders"), ","), getFlagValue(args, "--sink", "")
	topic := topics[0]
	broker := testkafka.StartFake(t)
	for _, name := range append(topics, topic+"-dlt", sink, getFlagValue(args, "--to", "")) {
		if name != "" {
			broker.CreateTopic(name, 1)
		}
	}
	dir := t.TempDir()
	env := []string{"WEIR_BROKERS=" + broker.Address(), "WEIR_LISTEN=127.0.0.1:0", "WEIR_ADMIN=127.0.0.1:0"}
	run := func(words ...string) *proc.Process {
		return startProcess(t, dir, buildCommand(t, words[0]), words[1:], env...)
	}
	hasJoined := func(stage *proc.Process) bool {
		_, err := proc.Get(e2e.NewContext(t), waitForAddress(t, stage, "admin"), "/readyz")
		return err == nil
	}

	var isRunning func(*proc.Process) bool
	switch commandName {
	case "sourceproducer":
		isRunning = func(*proc.Process) bool { return len(broker.ReadAll(topic)) > 0 }
	case "processor1":
		isRunning = func(p *proc.Process) bool { return len(p.Logs("listening")) > 0 && hasJoined(p) }
	case "processor2":
		words := []string{"processor1", "--topic", topic, "--group", "billing"}
		if sink == "" && !slices.Contains(args, "--discard-results") {
			words = append(words, "--sink", "invoices", "--create-topics")
		}
		env = append(env, "WEIR_STAGE="+waitForAddress(t, run(words...), "link"))
		isRunning = func(p *proc.Process) bool { return len(p.Logs(`"msg":"connected"`)) > 0 }
	default:
		if _, needsStage := getHelp(t, commandName).findFlag("--admin"); needsStage {
			stage := run("processor1", "--topic", topic, "--group", "billing")
			e2e.WaitUntil(t, "the stage to join", func() bool { return hasJoined(stage) })
			env = append(env, "WEIR_ADMIN="+waitForAddress(t, stage, "admin"))
		}
		isRunning = func(p *proc.Process) bool { return slices.Contains(args, "--watch") && p.Stdout() != "" }
	}
	p := run(c.words...)
	e2e.WaitUntil(t, c.String()+" to exit or start working", func() bool { return p.HasExited() || isRunning(p) })
	requireNoError(t, p.Terminate(e2e.NewContext(t)))
}
