package install

import (
	"path/filepath"
	"regexp"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"
)

// convertKeysToStrings makes a key such as 404 a string, as JSON requires.
func convertKeysToStrings(node *yaml.Node) {
	for i, child := range node.Content {
		if node.Kind == yaml.MappingNode && i%2 == 0 {
			child.Tag = "!!str"
		}
		convertKeysToStrings(child)
	}
}

func TestSchemaAcceptsDocumentedConfigFiles(t *testing.T) {
	t.Parallel()
	schema := must(jsonschema.NewCompiler().Compile(filepath.Join(repositoryRoot, schemaPath)))(t)
	validateConfig := func(config string) error {
		var root yaml.Node
		var document any
		requireNoError(t, yaml.Unmarshal([]byte(config), &root))
		convertKeysToStrings(&root)
		requireNoError(t, root.Decode(&document))
		return schema.Validate(document)
	}
	blockPattern := regexp.MustCompile("(?ms)^```yaml\n(.*?)^```")
	for _, page := range []string{"README.md", "docs/recipes.md", "docs/configuration.md"} {
		blocks := blockPattern.FindAllStringSubmatch(readRepositoryFile(t, page), -1)
		if len(blocks) == 0 {
			t.Errorf("%s has no yaml block", page)
		}
		for _, block := range blocks {
			if err := validateConfig(block[1]); err != nil {
				t.Errorf("%s: %v in:\n%s", page, err, block[1])
			}
		}
	}
	for _, config := range []string{"topics: a", "tls-ca: a", "request: {id: .key}", "processor1: {http: a}", "processor2: {concurrency: [1]}"} {
		if validateConfig(config) == nil {
			t.Errorf("the schema accepts %q; expected an error", config)
		}
	}
}
