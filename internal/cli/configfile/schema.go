package configfile

import (
	"cmp"
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// embeddedSchema is the output of BuildSchema for all of Weir's commands. It tells each
// program the flags of the others.
//
//go:embed weir.schema.json
var embeddedSchema []byte

// A Schema is the subset of JSON Schema draft 7 that describes the file.
type Schema struct {
	Dialect              string             `json:"$schema,omitempty"`
	Reference            string             `json:"$ref,omitempty"`
	Description          string             `json:"description,omitempty"`
	Type                 string             `json:"type,omitempty"`
	Examples             []string           `json:"examples,omitempty"`
	Properties           map[string]*Schema `json:"properties,omitempty"`
	AdditionalProperties *bool              `json:"additionalProperties,omitempty"`
	// AllOf holds the one reference to the value's type, because draft 7 ignores the siblings of $ref.
	AllOf       []*Schema       `json:"allOf,omitempty"`
	Definitions json.RawMessage `json:"definitions,omitempty"`
}

// Any scalar is valid for any flag, since it may be ${NAME}, and a number may be text.
const definitions = `{
	"scalar": {"type": ["string", "number", "boolean"]},
	"list": {"type": ["string", "number", "array"]},
	"pairs": {"type": ["string", "array", "object"]}
}`

// Commands maps a command's name, such as "processor1 dlt list", to its flags.
type Commands map[string]map[string]*Schema

// DescribeCommands returns the flags that the file may set for each command of app.
func DescribeCommands(app *kong.Application) Commands {
	commands, nodes := Commands{}, app.Leaves(true)
	if len(nodes) == 0 {
		nodes = []*kong.Node{app.Node}
	}
	for _, node := range nodes {
		flags := map[string]*Schema{}
		for _, flag := range slices.Concat(node.AllFlags(true)...) {
			if !slices.Contains([]string{"help", "version", "config"}, flag.Name) {
				flags[flag.Name] = describeFlag(flag)
			}
		}
		commands[getCommandName(app, node)] = flags
	}
	return commands
}

func describeFlag(flag *kong.Flag) *Schema {
	schema, definition := &Schema{Description: flag.Help}, "scalar"
	switch {
	case getPairSeparator(flag) != "":
		definition = "pairs"
	case flag.IsCumulative():
		definition = "list"
	case flag.Enum != "":
		schema.Examples = flag.EnumSlice()
	}
	schema.AllOf = []*Schema{{Reference: "#/definitions/" + definition}}
	return schema
}

// getCommandName returns the name of node's section. A default command has its program's name.
func getCommandName(app *kong.Application, node *kong.Node) string {
	if node == nil || node == app.DefaultCmd {
		return app.Name
	}
	return node.FullPath()
}

// IsCommonFlag reports whether every command has flag.
func IsCommonFlag(flag *kong.Flag) bool {
	return flag.Group != nil && flag.Group.Key == "Common flags:"
}

// BuildSchema returns the JSON Schema of a file for commands.
func BuildSchema(commands Commands) ([]byte, error) {
	root := newObjectSchema()
	root.Dialect, root.Definitions = "http://json-schema.org/draft-07/schema#", json.RawMessage(definitions)
	root.Description = "Weir's --config file. This schema is generated with docs/flags.md."
	// The order makes processor1 the source of a top-level key's description.
	for _, command := range slices.Sorted(maps.Keys(commands)) {
		for name, flag := range commands[command] {
			if isTopLevelKey(command, name) {
				root.Properties[name] = cmp.Or(root.Properties[name], flag)
			}
		}
	}
	for command, flags := range commands {
		section := newObjectSchema()
		for name, flag := range flags {
			if shared := root.Properties[name]; shared != nil && shared.Description == flag.Description {
				flag = &Schema{Reference: "#/properties/" + name}
			}
			section.Properties[name] = flag
		}
		root.Properties[command] = section
	}
	encoded, err := json.MarshalIndent(root, "", " ")
	return append(encoded, '\n'), err
}

func newObjectSchema() *Schema {
	return &Schema{Type: "object", Properties: map[string]*Schema{}, AdditionalProperties: new(false)}
}

func isTopLevelKey(command, name string) bool {
	return !strings.Contains(command, " ") && !slices.Contains(ambiguousKeys, name)
}

// A flagIndex maps topLevel and each command's name to the set of keys that it allows.
type flagIndex map[string]map[string]bool

func newFlagIndex(ownCommands Commands) (flagIndex, error) {
	var root Schema
	if err := json.Unmarshal(embeddedSchema, &root); err != nil {
		return nil, fmt.Errorf("parse the embedded schema: %w", err)
	}
	commands := Commands{}
	for name, property := range root.Properties {
		if property.Type == "object" {
			commands[name] = property.Properties
		}
	}
	maps.Copy(commands, ownCommands)
	index := flagIndex{topLevel: {}}
	for command, flags := range commands {
		index[command] = map[string]bool{}
		for name := range flags {
			index[command][name] = true
			// processor2 standalone has the stage's flags, even if the embedded schema is stale.
			if isTopLevelKey(strings.TrimSuffix(command, " standalone"), name) {
				index[topLevel][name] = true
			}
		}
	}
	return index, nil
}
