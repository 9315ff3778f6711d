package install

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

var updateFlag = flag.Bool("update", false, "rewrite docs/flags.md and the --config schema")

const regenerateCommand = "go test ./test/install -run FlagReference -update"

// A helpPage is a command's parsed --help output.
type helpPage struct {
	description string
	sections    []helpSection // sections holds the sections that list flags or arguments.
	commands    []helpRow
}

type helpSection struct {
	title string
	rows  []helpRow
}

// A helpRow is a flag, an argument or a subcommand, with its description.
type helpRow struct{ term, description string }

var (
	helpCache sync.Map // helpCache maps a command name to its helpPage.

	// A description's continuation lines are indented further than any term.
	termLinePattern = regexp.MustCompile(`^ {2,6}(?:-h, )?(\S+(?: \S+)*)(?: {2,}(.*))?$`)
	flagNamePattern = regexp.MustCompile(`--(\[no-\])?([a-z][a-z0-9-]*)`)
)

// getHelp runs a command such as "processor1 dlt list" with --help, and parses the output.
func getHelp(t testing.TB, commandName string) helpPage {
	t.Helper()
	if cached, ok := helpCache.Load(commandName); ok {
		return cached.(helpPage)
	}
	words := strings.Fields(commandName)
	cmd := exec.Command(buildCommand(t, words[0]), append(words[1:], "--help")...)
	cmd.Env = []string{"COLUMNS=100"}
	paragraphs := strings.Split(strings.TrimSpace(string(must(cmd.Output())(t))), "\n\n")

	h := helpPage{description: strings.Join(strings.Fields(paragraphs[1]), " ")}
	for _, paragraph := range paragraphs[2:] {
		lines := strings.Split(paragraph, "\n")
		if title, ok := strings.CutSuffix(lines[0], ":"); ok && title[0] != ' ' {
			h.sections, lines = append(h.sections, helpSection{title: title}), lines[1:]
		} else if len(h.sections) == 0 || paragraph[0] != ' ' {
			continue // Skip the examples and the trailing text.
		}
		section := &h.sections[len(h.sections)-1]
		for _, commandName := range lines {
			if match := termLinePattern.FindStringSubmatch(commandName); match != nil {
				section.rows = append(section.rows, helpRow{match[1], match[2]})
			} else {
				last := &section.rows[len(section.rows)-1]
				last.description = strings.TrimSpace(last.description + " " + strings.TrimSpace(commandName))
			}
		}
	}
	if last := len(h.sections) - 1; h.sections[last].title == "Commands" {
		h.sections, h.commands = h.sections[:last], h.sections[last].rows
	}
	helpCache.Store(commandName, h)
	return h
}

// findFlag finds a flag by a name such as --topic.
func (h helpPage) findFlag(name string) (helpRow, bool) {
	for _, section := range h.sections {
		for _, r := range section.rows {
			if m := flagNamePattern.FindStringSubmatch(r.term); m != nil && (name == "--"+m[2] || m[1] != "" && name == "--no-"+m[2]) {
				return r, true
			}
		}
	}
	return helpRow{}, false
}

// listCommandNames returns the three commands and their subcommands, except default subcommands.
func listCommandNames(t testing.TB) []string {
	t.Helper()
	var lines []string
	for _, name := range []string{"processor1", "processor2", "sourceproducer"} {
		lines = append(lines, name)
		for _, subcommand := range getHelp(t, name).commands {
			if !strings.Contains(subcommand.description, "This is the default") {
				lines = append(lines, name+" "+subcommand.term)
			}
		}
	}
	return lines
}

const commonFlagsTitle = "Common flags"

var (
	markdownEscaper    = strings.NewReplacer("<", `\<`, `\`, `\\`, "*", `\*`)
	flagInProsePattern = regexp.MustCompile(`--[a-z][a-z0-9-]*=?`)
)

// renderRows returns rows as a Markdown list.
func renderRows(rows []helpRow) string {
	var out strings.Builder
	for _, r := range rows {
		fmt.Fprintf(&out, "- `%s`: %s\n", r.term, flagInProsePattern.ReplaceAllString(markdownEscaper.Replace(r.description), "`$0`"))
	}
	return out.String()
}

// A listedSection is the part of a help section that docs/flags.md lists under commandName.
type listedSection struct {
	commandName string
	helpSection
}

// minSharedRows is the fewest flags that a reference replaces, unless they are a whole section.
const minSharedRows = 3

// removeListedRows removes from sections the groups of rows that are in listed. It returns one sentence
// for each command that lists some, which names a section if all its rows were removed, or else the flags.
func removeListedRows(sections []helpSection, listed []listedSection) []string {
	var commandNames []string
	referencesByCommand := map[string][]string{}
	for _, earlier := range listed {
		var references []string
		for _, r := range earlier.rows {
			if slices.ContainsFunc(sections, func(s helpSection) bool { return slices.Contains(s.rows, r) }) {
				references = append(references, "`"+flagNamePattern.FindString(r.term)+"`")
			}
		}
		if len(references) < min(minSharedRows, len(earlier.rows)) {
			continue
		}
		for i := range sections {
			sections[i].rows = slices.DeleteFunc(sections[i].rows, func(r helpRow) bool { return slices.Contains(earlier.rows, r) })
		}
		if len(references) == len(earlier.rows) && earlier.title != "Flags" {
			references = []string{"*" + earlier.title + "*"}
		}
		if referencesByCommand[earlier.commandName] == nil {
			commandNames = append(commandNames, earlier.commandName)
		}
		referencesByCommand[earlier.commandName] = append(referencesByCommand[earlier.commandName], references...)
	}
	var sentences []string
	for _, name := range commandNames {
		sentences = append(sentences, fmt.Sprintf("Shared with [%s](#%s): %s.", name, strings.ReplaceAll(name, " ", "-"), strings.Join(referencesByCommand[name], "; ")))
	}
	return sentences
}

// renderFlagReference returns the content of docs/flags.md. Flags that several commands share are
// described under the first.
func renderFlagReference(t testing.TB) string {
	var out strings.Builder
	fmt.Fprintf(&out, "# Flags\n\nThis page is generated from `--help` by `%s`.\n\n", regenerateCommand)
	out.WriteString("A value after `=` is the default, unless it is a placeholder or a list of choices. Every flag is also an\n" +
		"environment variable: `--log-level` is `WEIR_LOG_LEVEL`. The exit status is 0 when done, 1 on failure, and 2\nfor a usage error.\n")

	var commonRows []helpRow
	var listed []listedSection
	for _, commandName := range listCommandNames(t) {
		h := getHelp(t, commandName)
		var sections []helpSection
		for _, section := range h.sections {
			section.rows = slices.DeleteFunc(slices.Clone(section.rows), func(r helpRow) bool { return r.term == "--help" })
			if section.title == commonFlagsTitle {
				commonRows = section.rows
			} else {
				sections = append(sections, section)
			}
		}
		sentences := append([]string{h.description}, removeListedRows(sections, listed)...)
		fmt.Fprintf(&out, "\n## %s\n\n%s\n", commandName, strings.Join(sentences, "\n\n"))
		var previousTitle string
		for _, section := range sections {
			if len(section.rows) == 0 {
				continue
			}
			if section.title != "Flags" && section.title != "Arguments" {
				fmt.Fprintf(&out, "\n**%s**\n", section.title)
			}
			if previousTitle != "Arguments" || section.title != "Flags" {
				out.WriteString("\n") // A command's arguments and flags are one list.
			}
			previousTitle = section.title
			out.WriteString(renderRows(section.rows))
			listed = append(listed, listedSection{commandName, section})
		}
	}
	return out.String() + "\n## Every command\n\n" + renderRows(commonRows)
}

func TestFlagReferenceIsCurrent(t *testing.T) {
	t.Parallel()
	expected := renderFlagReference(t)
	if *updateFlag {
		requireNoError(t, os.WriteFile(filepath.Join(repositoryRoot, "docs/flags.md"), []byte(expected), 0o644))
	}
	if readRepositoryFile(t, "docs/flags.md") != expected {
		t.Errorf("docs/flags.md is stale; run %s", regenerateCommand)
	}
}
