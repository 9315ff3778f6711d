package configfile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v3"

	"github.com/weirbridge/weir/internal/tlsauth"
)

// Apply sets each flag of the selected command that neither the command line nor the
// environment sets. Call it from a BeforeResolve hook. It returns a note for each top-level
// key that a program has as a flag with another meaning, and therefore does not read.
func (f *File) Apply(parsed *kong.Context) (notes []string, err error) {
	command := getCommandName(parsed.Model, parsed.Selected())
	for _, flag := range parsed.Flags() {
		isOnCommandLine := slices.ContainsFunc(parsed.Path, func(element *kong.Path) bool { return element.Flag == flag })
		if isOnCommandLine || slices.ContainsFunc(flag.Envs, func(name string) bool { return os.Getenv(name) != "" }) {
			continue
		}
		if s, ok := f.findSetting(command, flag.Name, IsCommonFlag(flag)); ok {
			if err := f.setFlag(flag, s); err != nil {
				return nil, err
			}
		} else if s, ok := f.sections[topLevel][flag.Name]; ok && command == parsed.Model.Name && flag.Name != "sink" {
			notes = append(notes, f.newError(s.key, "the top-level %s does not apply to %s; to set its --%[1]s, use the section %[2]s", flag.Name, command).Error())
		}
	}
	return notes, nil
}

func (f *File) setFlag(flag *kong.Flag, s setting) error {
	values, err := f.listValues(flag, s)
	if err != nil {
		return err
	}
	flag.Target.SetZero() // A repeatable flag would otherwise append to its default.
	for _, value := range values {
		if flag.Enum != "" && !flag.IsCumulative() && !flag.EnumMap()[value] {
			return f.newError(s.key, "%s must be one of %s, not %q", flag.Name, flag.Enum, value)
		}
		if err := flag.Parse(kong.ScanAsType(kong.FlagValueToken, value), flag.Target); err != nil {
			return f.newError(s.key, "%s", strings.TrimPrefix(err.Error(), "--"))
		}
	}
	return nil
}

// listValues returns the command-line values that are equivalent to s.
func (f *File) listValues(flag *kong.Flag, s setting) (values []string, err error) {
	items := []*yaml.Node{s.value}
	if s.value.Kind == yaml.SequenceNode {
		if items = s.value.Content; !flag.IsCumulative() && (len(items) != 1 || flag.Name != "topic") {
			return nil, f.newError(s.key, "%s takes one value in this command, not a list; pass --%[1]s, or if the brackets are part of the value, put it in single quotes", flag.Name)
		}
	}
	for _, item := range items {
		item = resolveAlias(item)
		pairs, separator := []setting{{value: item}}, ""
		if item.Kind == yaml.MappingNode && getPairSeparator(flag) != "" {
			separator = getPairSeparator(flag)
			if pairs, err = f.listSettings(item); err != nil {
				return nil, err
			}
		}
		for _, pair := range pairs {
			value, err := f.convertScalar(flag, pair.value)
			if err != nil {
				return nil, f.newError(pair.value, "%s %w", flag.Name, err)
			}
			if pair.key != nil {
				value = pair.key.Value + separator + value
			}
			values = append(values, value)
		}
	}
	return values, nil
}

// getPairSeparator returns the text between the name and the value in each value of a
// repeatable flag, or "" if its values are not pairs.
func getPairSeparator(flag *kong.Flag) string {
	for _, separator := range []string{"=", ": "} {
		if flag.IsCumulative() && strings.Contains(flag.PlaceHolder, separator) {
			return separator
		}
	}
	return ""
}

var leadingZerosPattern = regexp.MustCompile(`^0+(\d+)$`)

// convertScalar returns node's text as written, so the flag's type decides what 007, 1.10
// and no mean.
func (f *File) convertScalar(flag *kong.Flag, node *yaml.Node) (value string, err error) {
	switch {
	case node.Kind != yaml.ScalarNode || node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str":
		return "", fmt.Errorf("must be text, but YAML reads it as %s; put it in single quotes", strings.TrimPrefix(node.ShortTag(), "!!"))
	case isNull(node):
		return "", errors.New("has no value; remove the key, or put the value in single quotes")
	}
	if value = node.Value; node.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		value = strings.TrimSuffix(value, "\n")
	}
	if !expandsOwnVariables(flag) {
		if value, err = tlsauth.ExpandSetting(value); err != nil {
			return "", err
		}
	}
	switch {
	case flag.IsBool():
		return normalizeBool(value), nil
	case isNumber(flag):
		return leadingZerosPattern.ReplaceAllString(value, "$1"), nil // kong would parse 010 as octal.
	case isPath(flag) && value != "" && value != "-" && !filepath.IsAbs(value):
		return filepath.Join(filepath.Dir(f.path), value), nil
	}
	return value, nil
}

// templateKeys are the flags whose value may have \(JQ) placeholders.
var templateKeys = []string{"http", "http-method", "header", "result-header"}

// expandsOwnVariables reports whether flag's value must keep its ${NAME}. A shell command, a jq
// expression and a template expand it after they are parsed, so that its value stays text.
func expandsOwnVariables(flag *kong.Flag) bool {
	return flag.PlaceHolder == "COMMAND" || flag.PlaceHolder == "JQ" || slices.Contains(templateKeys, flag.Name) ||
		!isPath(flag) && strings.Contains(flag.Help, "${")
}

func normalizeBool(value string) string {
	switch strings.ToLower(value) {
	case "true", "yes", "on", "1":
		return "true"
	case "false", "no", "off", "0":
		return "false"
	}
	return value
}

func isPath(flag *kong.Flag) bool {
	return slices.Contains([]string{"FILE", "PATH", "DIR"}, flag.PlaceHolder)
}

func isNumber(flag *kong.Flag) bool {
	target := flag.Target.Type()
	if target.Kind() == reflect.Pointer {
		target = target.Elem()
	}
	return target.PkgPath() == "" && target.Kind() >= reflect.Int && target.Kind() <= reflect.Float64
}
