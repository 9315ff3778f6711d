package install

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// shutdownMargin is the time that docs/operations.md allows after --drain for the final commit.
const shutdownMargin = 20 * time.Second

// getFlagValue returns a container's value for a flag, or else the command's default.
func (c container) getFlagValue(t testing.TB, name string) string {
	t.Helper()
	r, _ := getHelp(t, c.words[0]).findFlag(name)
	defaultValue := strings.TrimPrefix(r.term, name+"=")
	if _, documentedDefault, ok := strings.Cut(r.description, "Default: "); ok {
		defaultValue = strings.TrimSuffix(documentedDefault, ".")
	}
	return getFlagValue(c.words, name, defaultValue)
}

// start runs a container's command as a process, with the files that it mounts from the directory
// secrets. extraFlags override the container's flags.
func (c container) start(t testing.TB, secrets string, extraFlags ...string) *proc.Process {
	t.Helper()
	mountDirectory := t.TempDir()
	for _, file := range must(os.ReadDir(secrets))(t) {
		if c.mountedSecrets == nil || slices.Contains(c.mountedSecrets, file.Name()) {
			requireNoError(t, os.Symlink(filepath.Join(secrets, file.Name()), filepath.Join(mountDirectory, file.Name())))
		}
	}
	var args []string
	for _, arg := range c.words[1:] {
		name, _, _ := strings.Cut(arg, "=")
		if c.secretsPath != "" {
			arg = strings.Replace(arg, "="+c.secretsPath+"/", "="+mountDirectory+"/", 1)
		}
		if !slices.Contains(listFlagNames(extraFlags), name) {
			args = append(args, arg)
		}
	}
	return startProcess(t, mountDirectory, buildCommand(t, c.words[0]), slices.Concat(args, extraFlags, []string{"--log-format=json"}), c.env...)
}

// checkDeployment checks the stage's and the worker's configuration, and then runs them, and the
// producer if there is one, on loopback.
func checkDeployment(t *testing.T, containers map[string]container, secrets string) {
	stage, worker := containers["stage"], containers["worker"]
	for _, c := range []container{stage, worker} {
		if drain := must(time.ParseDuration(c.getFlagValue(t, "--drain")))(t); c.gracePeriod < drain+shutdownMargin {
			t.Errorf("%s is killed after %v, but may drain for %v and then needs %v", c.words[0], c.gracePeriod, drain, shutdownMargin)
		}
		for _, p := range c.probes {
			// On a non-loopback address, --admin also uses the stage's certificate.
			if !strings.HasSuffix(c.getFlagValue(t, "--admin"), ":"+p.port) || (p.scheme == "HTTPS") != (getFlagValue(c.words, "--tls-cert", "") != "") {
				t.Errorf("%s's probe %+v doesn't match its --admin", c.words[0], p)
			}
		}
	}
	_, port, _ := strings.Cut(stage.getFlagValue(t, "--listen"), ":")
	if stageAddress := worker.getFlagValue(t, "--stage"); !strings.HasSuffix(stageAddress, fmt.Sprint(":", must(strconv.Atoi(port))(t))) {
		t.Errorf("the worker dials %s, but the stage listens on port %s", stageAddress, port)
	}

	// The stage reads --kafka-config after it validates its addresses, and before it listens on them.
	broker := testkafka.StartFake(t)
	brokers := "--brokers=" + broker.Address()
	must(stage.start(t, secrets, brokers, "--kafka-config=missing.properties").WaitForLog(e2e.NewContext(t), "missing.properties"))(t)

	topic, sink := stage.getFlagValue(t, "--topic"), worker.getFlagValue(t, "--sink")
	if producer, ok := containers["producer"]; ok {
		producer.start(t, secrets, brokers)
	} else {
		broker.CreateTopic(topic, 1)
		broker.CreateTopic(sink, 1)
		broker.ProduceValues(topic, "an order")
	}
	stageProcess := stage.start(t, secrets, brokers, "--listen=127.0.0.1:0", "--admin=127.0.0.1:0")
	listenAddress := strings.Replace(waitForAddress(t, stageProcess, "link"), "127.0.0.1", "localhost", 1)
	workerProcess := worker.start(t, secrets, brokers, "--stage="+listenAddress, "--admin=127.0.0.1:0")
	broker.WaitForRecords(sink, 1)
	for process, probes := range map[*proc.Process][]probe{stageProcess: stage.probes, workerProcess: worker.probes} {
		for _, p := range probes {
			e2e.WaitUntil(t, p.path+" to respond", func() bool {
				_, err := proc.Get(e2e.NewContext(t), waitForAddress(t, process, "admin"), p.path)
				return err == nil
			})
		}
	}
}

func TestCompose(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	for name, service := range readComposeServices(t) {
		for _, port := range service.Ports {
			if !strings.HasPrefix(port, "127.0.0.1:") {
				t.Errorf("%s publishes the port %s on a non-loopback address; expected 127.0.0.1", name, port)
			}
		}
	}

	containers := readComposeContainers(t)
	generateToken := func(dir string) string {
		return runShell(t, dir, containers["token"].words[2]+"; cat admin-token")
	}
	secrets := t.TempDir()
	if token := generateToken(secrets); token != generateToken(secrets) || token == generateToken(t.TempDir()) {
		t.Error("expected the token to persist across restarts, and to differ between installations")
	}
	checkDeployment(t, containers, secrets)
}

func TestKubernetes(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	testtool.Require(t, "openssl")
	containers, secrets := readKubernetesContainers(t), t.TempDir()
	service, _, _ := strings.Cut(containers["worker"].getFlagValue(t, "--stage"), ":")
	// After this replacement, the certificate is valid for localhost only if the documented one is valid
	// for the --stage host.
	runShell(t, secrets, strings.ReplaceAll(readPage(t, "docs/install.md").findBlock(t, "sh", "openssl req"), service, "localhost"))
	checkDeployment(t, containers, secrets)
}

func TestDockerContextHasEveryPackage(t *testing.T) {
	t.Parallel()
	builtPackages := regexp.MustCompile(` \./\w+`).FindAllString(readRepositoryFile(t, "Dockerfile"), -1)
	ignoreRules := strings.Fields(readRepositoryFile(t, ".dockerignore"))
	dependencies := runShell(t, repositoryRoot, `go list -deps -f '{{if and .Module .Module.Main}}{{.ImportPath}}{{end}}'`+strings.Join(builtPackages, ""))
	for path := range strings.FieldsSeq(dependencies) {
		directory, _, _ := strings.Cut(strings.TrimPrefix(path, "github.com/weirbridge/weir/"), "/")
		if !slices.Contains(ignoreRules, "!"+directory) {
			t.Errorf(".dockerignore excludes %s, which the image build needs", path)
		}
	}
}
