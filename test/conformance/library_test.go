package conformance

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// readDocumentedCode returns the first code block of docs/workers.md in language.
func readDocumentedCode(t *testing.T, language string) []byte {
	page, err := os.ReadFile("../../docs/workers.md")
	requireNoError(t, err)
	block := regexp.MustCompile("(?ms)^```" + language + "\n(.*?)^```").FindSubmatch(page)
	if block == nil {
		t.Fatalf("docs/workers.md has no %s block", language)
	}
	return block[1]
}

// checkDocumentedHandler runs a worker that splits an order into one result for each item.
func checkDocumentedHandler(t *testing.T, commandLine ...string) {
	f := newFixture(t)
	f.Kafka.ProduceValues(f.Source, "tea,milk", "", "jam")
	f.startWorkerCommand(commandLine, f.StartStage())
	f.WaitForZeroLag()
	var results []string
	for _, result := range f.Kafka.ReadAll(f.Sink) {
		results = append(results, string(result.Key)+"="+string(result.Value))
	}
	slices.Sort(results)
	deadLetters := testkafka.GetValues(f.Kafka.ReadAll(f.DeadLetterTopic))
	if expected := "jam=JAM milk=MILK tea=TEA"; strings.Join(results, " ") != expected || !slices.Equal(deadLetters, []string{""}) {
		t.Errorf("results are %q and dead letters %q; expected %s, and the empty order", results, deadLetters, expected)
	}
}

func TestPythonLibraryInstallsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	directory := t.TempDir()
	root, err := filepath.Abs("../..")
	requireNoError(t, err)
	testtool.Run(t, "python3", "-m", "venv", filepath.Join(directory, "venv"))
	python := filepath.Join(directory, "venv", "bin", "python")
	wheel, _, _ := strings.Cut(testtool.Run(t, "../../scripts/release", "--version", "v0", "--out", directory, "python"), "\n")
	testtool.Run(t, python, "-m", "pip", "install", "--quiet", "--no-compile", wheel)
	program := filepath.Join(directory, "orders.py")
	requireNoError(t, os.WriteFile(program, readDocumentedCode(t, "python"), 0o600))
	checkDocumentedHandler(t, python, program)

	for _, source := range []string{root + "/sdk/python", "git+file://" + root + "#subdirectory=sdk/python"} {
		target := t.TempDir()
		testtool.Run(t, python, "-m", "pip", "install", "--quiet", "--no-deps", "--target", target, source)
		if location := testtool.Run(t, "env", "PYTHONPATH="+target, python, "-c", "import weir; print(weir.__file__)"); !strings.HasPrefix(location, target) {
			t.Errorf("after installing %s, weir is imported from %s; expected %s", source, location, target)
		}
	}
}

// The library is built from a copy, since other tests use the checkout's build output.
func TestJavaLibraryInstallsOutsideTheCheckout(t *testing.T) {
	t.Parallel()
	testtool.SkipUnlessLong(t)
	testtool.Require(t, "mvn")
	clone, project := t.TempDir(), t.TempDir()
	for _, directory := range []string{"sdk/java/src", "proto", "scripts"} {
		requireNoError(t, os.CopyFS(filepath.Join(clone, directory), os.DirFS("../../"+directory)))
	}
	// Another version keeps this build apart from one that the user has installed.
	setTestVersion := func(pom []byte) []byte { return bytes.Replace(pom, []byte(">0.1.0<"), []byte(">0-test<"), 1) }
	pom, err := os.ReadFile("../../sdk/java/pom.xml")
	requireNoError(t, err)
	requireNoError(t, os.WriteFile(clone+"/sdk/java/pom.xml", setTestVersion(pom), 0o600))
	runWithQuickJVM := func(args ...string) string {
		return testtool.Run(t, "env", append([]string{"MAVEN_OPTS=-XX:TieredStopAtLevel=1"}, args...)...)
	}
	runWithQuickJVM(clone+"/scripts/release", "--version", "v0", "java")
	artifact := clone + "/dist/weir-worker-0-test"
	runWithQuickJVM("mvn", "--batch-mode", "--quiet", "install:install-file", "-Dfile="+artifact+".jar", "-DpomFile="+artifact+".pom")

	pom, err = os.ReadFile("testdata/pom.xml")
	requireNoError(t, err)
	requireNoError(t, os.WriteFile(project+"/pom.xml", bytes.Replace(pom, []byte("<dependency/>"), setTestVersion(readDocumentedCode(t, "xml")), 1), 0o600))
	requireNoError(t, os.WriteFile(project+"/Orders.java", readDocumentedCode(t, "java"), 0o600))
	runWithQuickJVM("mvn", "--batch-mode", "--quiet", "--file", project, "compile", "dependency:copy-dependencies")
	checkDocumentedHandler(t, "java", "-XX:TieredStopAtLevel=1", "-cp", project+"/target/classes:"+project+"/target/dependency/*", "Orders")
}
