package install

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// runPipeline runs the README's pipeline commands in an empty directory, on ephemeral ports.
// resolvePath returns each command's path.
func runPipeline(t *testing.T, resolvePath func(name string) string) {
	dir := t.TempDir()
	env := []string{"WEIR_LISTEN=127.0.0.1:0", "WEIR_ADMIN=127.0.0.1:0"}
	var brokers, stageAddress, adminAddress, sink string
	var watchProcess *proc.Process
	for _, c := range must(parseShellCommands(readPage(t, "README.md").findBlock(t, "sh", "--simulate")))(t) {
		commandName, args := c.splitSubcommand(t)
		if commandName == "processor1 status" {
			env = append(env, "WEIR_ADMIN="+adminAddress)
		}
		switch p := startProcess(t, dir, resolvePath(c.words[0]), c.words[1:], env...); commandName {
		case "broker":
			brokers = waitForAddress(t, p, "address")
			env = append(env, "WEIR_BROKERS="+brokers)
		case "processor1":
			stageAddress, adminAddress = waitForAddress(t, p, "link"), waitForAddress(t, p, "admin")
			env = append(env, "WEIR_STAGE="+stageAddress)
		case "processor2":
			sink = getFlagValue(args, "--sink", "")
		case "processor1 status":
			watchProcess = p
		}
	}

	e2e.WaitUntil(t, "status to show the worker", func() bool { return strings.Contains(watchProcess.Stdout(), must(os.Hostname())(t)) })
	client := must(kgo.NewClient(kgo.SeedBrokers(brokers), kgo.ConsumeTopics(sink)))(t)
	defer client.Close()
	fetched := client.PollRecords(e2e.NewContext(t), 1)
	requireNoError(t, fetched.Err())
	if result := string(fetched.Records()[0].Value); !strings.Contains(result, `"seq":`) {
		t.Errorf("the sink has %q, which sourceproducer didn't write", result)
	}
	// The dashboard's assets must be embedded in the executable.
	must(proc.Get(e2e.NewContext(t), adminAddress, "/assets/main.js"))(t)
}

func newPathResolver(dir string) func(string) string {
	return func(name string) string { return filepath.Join(dir, name) }
}

func TestREADMEPipelineRuns(t *testing.T) {
	t.Parallel()
	runPipeline(t, func(name string) string { return buildCommand(t, name) })
}

func TestReleaseArchiveRunsThePipeline(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	testtool.Require(t, "bash", "tar", "shasum")
	out := filepath.Join(t.TempDir(), "two words")
	// The default Go settings reuse the build cache. The script's settings would recompile every package.
	runShell(t, repositoryRoot, `CGO_ENABLED=$(go env CGO_ENABLED) GOFLAGS="$(go env GOFLAGS) -trimpath=false" \
		scripts/release --version v1.2.3 --out "$OUT" `+runtime.GOOS+"/"+runtime.GOARCH, "OUT="+out)

	name := "weir_v1.2.3_" + runtime.GOOS + "_" + runtime.GOARCH
	if output := runShell(t, out, "shasum -a 256 --check weir_v1.2.3_checksums.txt"); output != name+".tar.gz: OK\n" {
		t.Errorf("shasum --check printed %q; expected OK for the archive", output)
	}
	runShell(t, out, "tar -xzf "+name+".tar.gz")
	extractedDirectory := filepath.Join(out, name)
	if runShell(t, extractedDirectory, "cat LICENSE") != readRepositoryFile(t, "LICENSE") {
		t.Error("the archive's LICENSE differs from the repository's")
	}
	for name := range packageDirectories {
		if got := runShell(t, extractedDirectory, "./"+name+" --version"); got != name+" v1.2.3\n" {
			t.Errorf("--version printed %q; expected v1.2.3", got)
		}
	}
	runPipeline(t, newPathResolver(extractedDirectory))
}

// A clone contains only committed files, so this test detects a missing `git add`.
func TestFreshClone(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	testtool.Require(t, "git", "bash")
	cloneDirectory, binDirectory := filepath.Join(t.TempDir(), "weir"), t.TempDir()
	runShell(t, repositoryRoot, `git clone --quiet "file://$PWD" "$CLONE"`, "CLONE="+cloneDirectory)
	readme := readPage(t, "README.md")
	// This command also populates the build cache for the subtests.
	runShell(t, cloneDirectory, readme.findBlock(t, "sh", "go install"), "GOBIN="+binDirectory)

	t.Run("installs commands that run the pipeline", func(t *testing.T) {
		t.Parallel()
		runPipeline(t, newPathResolver(binDirectory))
	})

	t.Run("runs the demo", func(t *testing.T) {
		t.Parallel()
		output := strings.TrimSpace(runShell(t, cloneDirectory, "scripts/demo --duration 12s"))
		last := output[strings.LastIndex(output, "\n")+1:]
		if !regexp.MustCompile(`[1-9]\d* in the sink.* 0 lost`).MatchString(last) {
			t.Errorf("expected results and no loss on the last line:\n%s", output)
		}
	})

	t.Run("lets another module run the README's handler", func(t *testing.T) {
		t.Parallel()
		broker := testkafka.StartFake(t)
		broker.CreateTopic("orders", 1)
		broker.CreateTopic("invoices", 1)
		broker.ProduceValues("orders", "two teas")
		stage := startProcess(t, binDirectory, "./processor1", []string{"--topic", "orders", "--group", "billing",
			"--brokers", broker.Address(), "--listen", "127.0.0.1:0", "--admin", ""})

		program := readme.findBlock(t, "go", "package main")
		for defaultValue, testAddress := range map[string]string{"127.0.0.1:7878": waitForAddress(t, stage, "link"), "127.0.0.1:9092": broker.Address()} {
			if !strings.Contains(program, defaultValue) {
				t.Fatalf("the README's handler must name %s, so that this test can change it", defaultValue)
			}
			program = strings.ReplaceAll(program, defaultValue, testAddress)
		}
		module := filepath.Join(cloneDirectory, "..", "shout")
		requireNoError(t, os.Mkdir(module, 0o755))
		requireNoError(t, os.WriteFile(filepath.Join(module, "main.go"), []byte(program), 0o644))
		build, _, _ := strings.Cut(readme.findBlock(t, "sh", "go mod init"), "&& ./shout")
		runShell(t, module, build)

		worker := startProcess(t, module, "./shout", nil)
		if got := string(broker.WaitForRecords("invoices", 1)[0].Value); got != "TWO TEAS" {
			t.Errorf("the sink has %q; expected TWO TEAS", got)
		}
		worker.Signal(syscall.SIGINT)
		if status := must(worker.Wait(e2e.NewContext(t)))(t); status != 0 {
			t.Errorf("the exit status after SIGINT is %d; expected 0", status)
		}
	})
}
