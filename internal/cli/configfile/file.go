// Package configfile reads --config, the YAML file that all of Weir's commands share. Its
// keys are flag names, at the top level or in a section that is named after a command.
package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/weirbridge/weir/internal/text"
	"github.com/weirbridge/weir/internal/tlsauth"
)

// topLevel is the name of the section that holds the top-level keys.
const topLevel = ""

// A File is a configuration file whose keys are valid. Values are validated by Apply.
type File struct {
	path     string
	index    flagIndex
	sections map[string]map[string]setting
}

// A setting is one key and its value.
type setting struct{ key, value *yaml.Node }

// Load reads the file at path, and checks its keys against the flags of every command.
// commands are the running program's, which take precedence over the embedded schema.
func Load(path string, commands Commands) (*File, error) {
	content, err := tlsauth.ReadText(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read --config: %w", err)
	}
	f := &File{path: path, sections: map[string]map[string]setting{}}
	if f.index, err = newFlagIndex(commands); err != nil {
		return nil, err
	}
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	for {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return f, nil
		case err != nil:
			return nil, fmt.Errorf("%s: %s%s", path, strings.TrimPrefix(err.Error(), "yaml: "), getSyntaxHint(err, content))
		case isNull(document.Content[0]):
		case len(f.sections) > 0:
			return nil, f.newError(&document, "a second YAML document starts here; remove the ---")
		default:
			if err := f.addSection(topLevel, document.Content[0]); err != nil {
				return nil, err
			}
		}
	}
}

// HasSetting reports whether section, such as "processor1", has key. f may be nil.
func (f *File) HasSetting(section, key string) bool {
	return f != nil && f.sections[section][key].key != nil
}

func (f *File) addSection(section string, node *yaml.Node) error {
	f.sections[section] = map[string]setting{}
	if isNull(node) {
		return nil
	}
	if node.Kind != yaml.MappingNode {
		return f.newError(node, "expected lines such as \"topic: orders\", with a space after the colon")
	}
	settings, err := f.listSettings(node)
	if err != nil {
		return err
	}
	for _, s := range settings {
		switch name := s.key.Value; {
		case section == topLevel && name != topLevel && f.index[name] != nil:
			err = f.addSection(name, s.value)
		case f.index[section][name]:
			f.sections[section][name] = s
		default:
			err = f.newError(s.key, "%s", f.describeUnknownKey(section, name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// listSettings returns the pairs of a mapping node, and rejects duplicate keys.
func (f *File) listSettings(mapping *yaml.Node) (settings []setting, err error) {
	lineByKey := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key := pair[0]
		if firstLine, isDuplicate := lineByKey[key.Value]; isDuplicate {
			return nil, f.newError(key, "%s is already set on line %d; for several values, write a list", key.Value, firstLine)
		}
		lineByKey[key.Value] = key.Line
		settings = append(settings, setting{key, resolveAlias(pair[1])})
	}
	return settings, nil
}

func (f *File) describeUnknownKey(section, name string) string {
	if subcommand := section + " " + name; f.index[subcommand] != nil {
		return fmt.Sprintf("sections are not nested; write %q at the top level", subcommand+":")
	}
	commands := slices.DeleteFunc(slices.Sorted(maps.Keys(f.index)), func(command string) bool { return command == topLevel })
	if owners := slices.DeleteFunc(slices.Clone(commands), func(command string) bool { return !f.index[command][name] }); len(owners) > 0 {
		if section == topLevel && slices.Contains(ambiguousKeys, name) {
			return fmt.Sprintf("%s has different meanings for the stage and the worker; move it to the section %s or %s", name, stageCommand, workerCommand)
		}
		return fmt.Sprintf("%s does not apply here; move it to one of these sections: %s", name, strings.Join(owners, ", "))
	}
	candidates := slices.Sorted(maps.Keys(f.index[section]))
	if section == topLevel {
		candidates = slices.Concat(candidates, commands, ambiguousKeys)
	}
	const maxNameBytes = 60
	name = text.Sanitize(name, maxNameBytes)
	nearest, _ := text.FindNearestName(name, candidates)
	return fmt.Sprintf("unknown key %q; the nearest is %s", name, nearest)
}

func (f *File) newError(node *yaml.Node, format string, a ...any) error {
	return fmt.Errorf("%s:%d: %w", f.path, node.Line, fmt.Errorf(format, a...))
}

var tabIndentPattern = regexp.MustCompile(`(?m)^ *\t`)

func getSyntaxHint(err error, content []byte) string {
	switch {
	case strings.Contains(err.Error(), "escape") || strings.Contains(err.Error(), "hexdecimal"):
		return `; a backslash is an escape in double quotes, so put \(...) and Windows paths in single quotes`
	case bytes.HasPrefix(content, []byte("```")):
		return "; remove the Markdown fence lines"
	case bytes.ContainsRune(content, '\u00a0'):
		return "; the file has a no-break space (U+00A0), which YAML does not read as a space"
	case tabIndentPattern.Match(content):
		return "; indent with spaces, because YAML does not allow tabs"
	}
	return "; check the indentation, and put jq expressions and values that contain \": \" in single quotes"
}

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }
