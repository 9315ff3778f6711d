package conformance

import (
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testcert"
)

func checkToken(t testing.TB, worker []string) {
	f := newFixture(t)
	f.Produce(10, 2)
	stage := f.StartStage("--token-file", writeTempFile(t, []byte("correct-token-0123456789")))

	rejectedWorker := f.startWorkerCommand(worker, stage, "WEIR_TOKEN_FILE="+writeTempFile(t, []byte("wrong-token-0123456789")))
	if exitCode := rejectedWorker.WaitForExit(); exitCode == 0 || len(rejectedWorker.Logs("token is missing or wrong")) == 0 || f.Service.CountCalls(nil) > 0 {
		t.Fatalf("with a wrong token: exit status %d after %d calls; expected a failure that prints the stage's reason", exitCode, f.Service.CountCalls(nil))
	}
	if len(rejectedWorker.Logs("wrong-token")) > 0 {
		t.Fatal("the worker logged its token")
	}
	f.startWorkerCommand(worker, stage, "WEIR_TOKEN_FILE="+writeTempFile(t, []byte("\ufeffcorrect-token-0123456789\r\n")))
	f.drainAndAssertNoDuplicates()
}

// checkTLS checks that a worker connects only to a stage whose certificate it can verify.
func checkTLS(t testing.TB, worker []string) {
	f := newFixture(t)
	ca := testcert.NewCA(t)
	pair, token := ca.Issue(t), writeTempFile(t, []byte("correct-token-0123456789"))
	stage := f.StartStage("--token-file", token, "--tls-cert", writeTempFile(t, pair.CertPEM), "--tls-key", writeTempFile(t, pair.KeyPEM))
	buildTLSEnvironment := func(authority testcert.Pair) []string {
		return []string{"WEIR_TOKEN_FILE=" + token, "WEIR_TLS_CA=" + writeTempFile(t, authority.CertPEM)}
	}

	for _, c := range []struct {
		defect, host string
		trustedCA    testcert.Pair
	}{
		{"from another authority", "127.0.0.1", testcert.NewCA(t)},
		{"for another host", "localhost", ca},
	} {
		address, hasClosed := startObservedProxy(t, stage.ListenAddress)
		process := f.startWorkerCommand(worker, stage, append(buildTLSEnvironment(c.trustedCA), "WEIR_STAGE="+strings.Replace(address, "127.0.0.1", c.host, 1))...)
		e2e.WaitUntil(t, "a connection to end", func() bool { return hasClosed.Load() || len(stage.Logs("worker connected")) > 0 })
		if len(stage.Logs("worker connected")) > 0 {
			t.Fatalf("the worker sent its token to a stage with a certificate %s", c.defect)
		}
		e2e.WaitUntil(t, "the worker to log the TLS error", func() bool { return len(process.Logs("ertificate"))+len(process.Logs("SSL")) > 0 })
		process.Kill()
	}

	f.Produce(20, 4)
	f.startWorkerCommand(worker, stage, buildTLSEnvironment(ca)...)
	f.drainAndAssertNoDuplicates()
}

// startObservedProxy forwards connections to target, one at a time. It sets hasClosed when a connection
// closes.
func startObservedProxy(t testing.TB, target string) (address string, hasClosed *atomic.Bool) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	hasClosed = new(atomic.Bool)
	var running sync.WaitGroup
	t.Cleanup(func() {
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for clientConn, err := listener.Accept(); err == nil; clientConn, err = listener.Accept() {
			if targetConn, err := net.Dial("tcp", target); err == nil {
				running.Go(func() {
					_, _ = io.Copy(clientConn, targetConn)
					_ = clientConn.Close()
				})
				_, _ = io.Copy(targetConn, clientConn)
				_ = targetConn.Close()
				hasClosed.Store(true)
			}
			_ = clientConn.Close()
		}
	})
	return listener.Addr().String(), hasClosed
}

func checkMutualTLS(t testing.TB, worker []string) {
	f := newFixture(t)
	ca := testcert.NewCA(t)
	caFile, server, client := writeTempFile(t, ca.CertPEM), ca.Issue(t), ca.Issue(t)
	stage := f.StartStage("--tls-ca", caFile, "--tls-cert", writeTempFile(t, server.CertPEM), "--tls-key", writeTempFile(t, server.KeyPEM))
	f.Produce(10, 2)
	f.startWorkerCommand(worker, stage, "WEIR_TLS_CA="+caFile, "WEIR_TLS_CERT="+writeTempFile(t, client.CertPEM), "WEIR_TLS_KEY="+writeTempFile(t, client.KeyPEM))
	f.drainAndAssertNoDuplicates()
}
