package test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testcert"
)

const workerToken, adminToken = "link-s3cret-5f2a", "admin-s3cret-9c1e"

// A secretDirectory holds secret files. Each is replaced atomically, as in a Kubernetes volume. Its
// write methods, except writeFile, return the flags that name the files.
type secretDirectory struct {
	t    *testing.T
	path string
}

func (d secretDirectory) writeFile(name string, content []byte) string {
	d.t.Helper()
	path := filepath.Join(d.path, name)
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		d.t.Fatal(err)
	}
	if err := os.Rename(path+".new", path); err != nil {
		d.t.Fatal(err)
	}
	return path
}

func (d secretDirectory) writeToken(flag, token string) []string {
	return []string{flag, d.writeFile(token[:4]+".token", []byte(token+"\n"))}
}

func (d secretDirectory) writeCA(name string, ca testcert.Pair) []string {
	return []string{"--tls-ca", d.writeFile(name+".ca", ca.CertPEM)}
}

func (d secretDirectory) writeCertificate(name string, ca testcert.Pair) []string {
	pair := ca.Issue(d.t)
	return []string{"--tls-cert", d.writeFile(name+".pem", pair.CertPEM), "--tls-key", d.writeFile(name+".key", pair.KeyPEM)}
}

func TestOnlyAnAuthenticatedWorkerGetsRecords(t *testing.T) {
	t.Parallel()
	secrets, ca, untrustedCA := secretDirectory{t, t.TempDir()}, testcert.NewCA(t), testcert.NewCA(t)
	token, caFlags := secrets.writeToken("--token-file", workerToken), secrets.writeCA("trusted", ca)
	stageCertFlags, workerCertFlags := secrets.writeCertificate("stage", ca), secrets.writeCertificate("worker", ca)
	type clientCase struct {
		flags       []string
		expectedLog string
	}
	for name, c := range map[string]struct {
		stage, worker   []string
		rejectedClients []clientCase
	}{
		"token": {token, token, []clientCase{
			{nil, "the token is missing or wrong"},
			{secrets.writeToken("--token-file", "wrong"), "the token is missing or wrong"},
		}},
		"TLS and token": {slices.Concat(stageCertFlags, token), slices.Concat(caFlags, token), []clientCase{
			{token, "both or neither use TLS"},
			{slices.Concat(secrets.writeCA("untrusted", untrustedCA), token), "certificate"},
		}},
		"mTLS": {slices.Concat(stageCertFlags, caFlags), slices.Concat(workerCertFlags, caFlags), []clientCase{
			{caFlags, "certificate"},
			{slices.Concat(secrets.writeCertificate("untrusted", untrustedCA), caFlags), "unknown certificate authority"},
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			p.StageWrites = true
			p.Produce(20, 4)
			stage := p.StartStage(c.stage...)
			for _, rejectedClient := range c.rejectedClients {
				worker := p.StartWorker(stage, 1, rejectedClient.flags...)
				worker.WaitForLogLine(rejectedClient.expectedLog)
				worker.Kill()
			}
			if calls, buffered := p.Service.CountCalls(nil), stage.GetStatus().Buffered; calls+buffered > 0 {
				t.Errorf("unauthenticated workers caused %d handler calls and %d fetched records; expected 0 of each", calls, buffered)
			}
			p.StartWorker(stage, 2, c.worker...)
			p.DrainAndCheckStrict()
		})
	}
}

func TestRenewedCertificatesNeedNoRestart(t *testing.T) {
	t.Parallel()
	secrets := secretDirectory{t, t.TempDir()}
	issueCertificates := func() (stage, worker []string) {
		ca := testcert.NewCA(t)
		caFlags := secrets.writeCA("trusted", ca)
		return slices.Concat(secrets.writeCertificate("stage", ca), caFlags), slices.Concat(secrets.writeCertificate("worker", ca), caFlags)
	}
	stageFlags, workerFlags := issueCertificates()
	p := e2e.New(t, 1)
	p.StageWrites = true
	stage := p.StartStage(stageFlags...)
	tcpProxy := e2e.StartProxy(t, stage.ListenAddress)
	worker := p.StartWorker(nil, 2, append(workerFlags, "--stage", tcpProxy.Address())...)
	p.Produce(5, 5)
	p.WaitForZeroLag()

	issueCertificates()
	// newWorker trusts only the new CA, so it connects only if the stage has reloaded its certificate.
	newWorker := p.StartWorker(stage, 1, workerFlags...)
	newWorker.WaitForLogLine(`"connected"`)
	newWorker.Stop()
	tcpProxy.Disconnect()
	worker.WaitForLogLine("lost the stage")
	tcpProxy.Restore()
	p.Produce(5, 5)
	p.DrainAndCheckStrict()
}

// Each process exits before it opens a socket.
func TestNonLoopbackAddressRequiresTLSAndToken(t *testing.T) {
	t.Parallel()
	secrets := secretDirectory{t, t.TempDir()}
	token, certFlags := secrets.writeToken("--token-file", workerToken), secrets.writeCertificate("stage", testcert.NewCA(t))
	stage := []string{"--topic", "t", "--group", "g", "--brokers", e2e.FindFreeAddress(t)}
	publicListenFlags := []string{"--listen", "0.0.0.0:0", "--admin", "127.0.0.1:0"}
	for _, c := range []struct {
		flags        []string
		expectedFlag string
	}{
		{publicListenFlags, "--tls-cert"},
		{slices.Concat(publicListenFlags, token), "--tls-cert"},
		{slices.Concat(publicListenFlags, certFlags), "--token-file"},
		{[]string{"--listen", ":0", "--admin", "127.0.0.1:0"}, "--behind-mesh"},
		{[]string{"--listen", "127.0.0.1:0", "--admin", "0.0.0.0:0", "--behind-mesh"}, "--admin-token-file"},
	} {
		process := e2e.Start(t, "processor1", slices.Concat(stage, c.flags)...)
		if exitCode := process.WaitForExit(); exitCode != 2 || len(process.Logs(c.expectedFlag)) == 0 || len(process.Logs("listening")) > 0 {
			t.Errorf("the process with flags %v exited with status %d; expected 2, and an error that names %s", c.flags, exitCode, c.expectedFlag)
		}
	}
	worker := e2e.Start(t, "processor2", append(token, "--simulate", "0", "--stage", "0.0.0.0"+strings.TrimPrefix(e2e.FindFreeAddress(t), "127.0.0.1"))...)
	if exitCode := worker.WaitForExit(); exitCode != 2 || len(worker.Logs("unencrypted")) == 0 {
		t.Errorf("a worker with a token and no TLS exited with %d; expected 2, and an error about plaintext", exitCode)
	}
}

func TestSecretsAreAbsentFromLogsStatusAndChildEnvironment(t *testing.T) {
	t.Parallel()
	secrets, ca := secretDirectory{t, t.TempDir()}, testcert.NewCA(t)
	token := secrets.writeToken("--token-file", workerToken)
	p := e2e.New(t, 1)
	p.StageWrites = true
	p.Produce(1, 0)
	stage := p.StartStage(slices.Concat(token, secrets.writeToken("--admin-token-file", adminToken), secrets.writeCertificate("stage", ca), []string{"--log-level", "debug"})...)
	caFlags := secrets.writeCA("trusted", ca)
	refused := p.StartWorker(stage, 1, slices.Concat(caFlags, secrets.writeToken("--token-file", "wrong-s3cret"), []string{"--log-level", "debug"})...)
	refused.WaitForExit()
	worker := e2e.StartSpec(t, proc.Spec{
		Name: "worker", Path: e2e.BuildCommand(t, "processor2"),
		Args: append(caFlags, "--stage", stage.ListenAddress, "--log-level", "debug", "--exec", `env | grep -e WEIR_ -e OTEL_ -e s3cret`),
		Env:  []string{"WEIR_TOKEN_FILE=" + token[1], "OTEL_EXPORTER_OTLP_HEADERS=authorization=s3cret"},
	})
	environment := string(p.Kafka.WaitForRecords(p.Sink, 1)[0].Value)
	if !strings.Contains(environment, "WEIR_IDEMPOTENCY_KEY") || strings.Contains(environment, token[1]) {
		t.Errorf("expected WEIR_IDEMPOTENCY_KEY and no token path in the child's environment:\n%s", environment)
	}

	outputs := map[string]string{"the child's environment": environment}
	for _, c := range []struct {
		path, token string
		expected    int
	}{
		{"/status", adminToken, 200}, {"/", adminToken, 200}, {"/metrics", "", 200}, {"/healthz", "", 200},
		{"/status", "", 401}, {"/status", workerToken, 401}, {"/", "", 401},
	} {
		request, _ := http.NewRequestWithContext(e2e.NewContext(t), http.MethodGet, "http://"+stage.AdminAddress+c.path, nil)
		request.Header.Set("Authorization", "Bearer "+c.token)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if outputs[c.path] += string(body); response.StatusCode != c.expected {
			t.Errorf("%s with the token %q returned status %d; expected %d", c.path, c.token, response.StatusCode, c.expected)
		}
	}
	for _, process := range []*e2e.Process{stage.Process, refused.Process, worker} {
		outputs["the log of "+process.Name] = fmt.Sprint(process.Logs(""))
	}
	for location, text := range outputs {
		if strings.Contains(text, "s3cret") || strings.Contains(text, "PRIVATE KEY") {
			t.Errorf("%s contains a secret", location)
		}
	}
}
