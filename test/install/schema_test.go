package install

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/weirbridge/weir/internal/cli/configfile"
)

const schemaPath = "internal/cli/configfile/weir.schema.json"

// The name matches the -run pattern of regenerateCommand.
func TestFlagReferenceSchemaIsCurrent(t *testing.T) {
	t.Parallel()
	commands := configfile.Commands{}
	for _, name := range []string{"processor1", "processor2", "sourceproducer"} {
		requireNoError(t, json.Unmarshal(must(exec.Command(buildCommand(t, name), "--describe-flags").Output())(t), &commands))
	}
	expected := must(configfile.BuildSchema(commands))(t)
	if *updateFlag {
		requireNoError(t, os.WriteFile(filepath.Join(repositoryRoot, schemaPath), expected, 0o644))
	}
	if readRepositoryFile(t, schemaPath) != string(expected) {
		t.Errorf("%s is stale; run %s", schemaPath, regenerateCommand)
	}
}
