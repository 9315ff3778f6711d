package interop

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// A recipe is a section of docs/recipes.md, saved in a temporary directory.
type recipe struct {
	Kafka *testkafka.Broker
	// Source, Sink and Group replace the recipe's topic, sink and group. The topics exist.
	Source, Sink, Group string
	// Directory holds weir.yaml. Relative paths in the recipe refer to it.
	Directory string
	// Env holds NAME=VALUE pairs for the process.
	Env []string

	t       *testing.T
	hasSink bool
}

var codeBlockPattern = regexp.MustCompile("(?ms)^```(\\w+) ?(\\S*)\n(.*?)^```")

// loadRecipe saves the first yaml block under heading as weir.yaml, and each block whose info
// string has a second word, as in "xml request.xml", under that name. replacements are pairs of
// old and new text, for addresses; each old text must occur in the YAML.
func loadRecipe(t *testing.T, heading string, replacements ...string) *recipe {
	t.Helper()
	testtool.SkipUnlessLong(t)
	page, err := os.ReadFile("../../docs/recipes.md")
	_, section, found := strings.Cut(string(page), "\n## "+heading+"\n")
	if !found {
		t.Fatalf("docs/recipes.md has no heading %q (read error: %v)", heading, err)
	}
	section, _, _ = strings.Cut(section, "\n## ")
	kafka := testkafka.Start(t)
	r := &recipe{Kafka: kafka, Source: kafka.NewTopic(1), Sink: kafka.NewTopic(1), Group: kafka.NewName(), Directory: t.TempDir(), t: t}
	var config string
	for _, block := range codeBlockPattern.FindAllStringSubmatch(section, -1) {
		if language, name, content := block[1], block[2], block[3]; name != "" {
			r.writeFile(name, content)
		} else if language == "yaml" && config == "" {
			config = content
		}
	}
	for pair := range slices.Chunk(replacements, 2) {
		if !strings.Contains(config, pair[0]) {
			t.Fatalf("the YAML of %q does not contain %q", heading, pair[0])
		}
	}
	r.hasSink = strings.Contains("\n"+config, "\nsink:")
	r.writeFile("weir.yaml", strings.NewReplacer(replacements...).Replace(config))
	return r
}

// writeFile creates a file that the recipe refers to, such as a secret.
func (r *recipe) writeFile(name, content string) {
	r.t.Helper()
	if err := os.WriteFile(filepath.Join(r.Directory, name), []byte(content), 0o600); err != nil {
		r.t.Fatal(err)
	}
}

// start runs processor2 standalone with the recipe. flags override the file and the test's defaults.
func (r *recipe) start(flags ...string) *e2e.Process {
	r.t.Helper()
	defaults := []string{
		"--config", filepath.Join(r.Directory, "weir.yaml"), "--brokers", r.Kafka.Address(), "--topic", r.Source, "--group", r.Group,
		"--admin", "127.0.0.1:0", "--log-format", "json",
	}
	if r.hasSink {
		defaults = append(defaults, "--sink", r.Sink)
	}
	return e2e.StartSpec(r.t, proc.Spec{
		Name: "standalone", Path: e2e.BuildCommand(r.t, "processor2"), Env: r.Env,
		Args: append([]string{"standalone"}, proc.MergeFlags(defaults, flags)...),
	})
}

// waitForZeroLag waits until the group has committed all of Source. It fails if process exits.
func (r *recipe) waitForZeroLag(process *e2e.Process) {
	r.t.Helper()
	e2e.WaitUntil(r.t, "the lag to reach 0", func() bool { return process.HasExited() || r.Kafka.FetchLag(r.Group, r.Source) == 0 })
	if process.HasExited() {
		r.t.Fatal("processor2 standalone exited")
	}
}

// requireResults runs the recipe until Source is committed, and compares the values in Sink, in any order.
func (r *recipe) requireResults(expected ...string) {
	r.t.Helper()
	process := r.start()
	r.waitForZeroLag(process)
	process.Stop()
	if actual := slices.Sorted(slices.Values(testkafka.GetValues(r.Kafka.ReadAll(r.Sink)))); !slices.Equal(actual, expected) {
		r.t.Errorf("results = %q, expected %q", actual, expected)
	}
}

// startPricingService returns the URL of a service that responds with the request's body after a prefix.
func startPricingService(t *testing.T) string {
	service := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		_, _ = fmt.Fprintf(w, "priced %s", body)
	}))
	t.Cleanup(service.Close)
	return service.URL
}

func TestRecipeCallsHTTPService(t *testing.T) {
	t.Parallel()
	r := loadRecipe(t, "Call an HTTP service", "http://127.0.0.1:8080", startPricingService(t))
	r.Kafka.ProduceValues(r.Source, "a", "b")
	r.requireResults("priced a", "priced b")
}
