package interop

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

const apicurioVersion = "2.3.1.Final"

// fetchApicurio returns the path of the registry's jar, which it downloads at first use.
func fetchApicurio(t *testing.T) string {
	t.Helper()
	testtool.Require(t, "java", "mvn")
	cacheDirectory, err := os.UserCacheDir()
	if err != nil {
		t.Fatal(err)
	}
	directory := filepath.Join(cacheDirectory, "weir", "apicurio-"+apicurioVersion)
	completionMarker := filepath.Join(directory, "complete")
	if _, err := os.Stat(completionMarker); err != nil {
		testtool.Run(t, "mvn", "-q", "-B", "org.apache.maven.plugins:maven-dependency-plugin:3.11.0:copy", "-DoutputDirectory="+directory,
			"-Dartifact=io.apicurio:apicurio-registry-app:"+apicurioVersion+":tar.gz:all")
		testtool.Run(t, "tar", "-xzf", filepath.Join(directory, "apicurio-registry-app-"+apicurioVersion+"-all.tar.gz"), "-C", directory)
		if err := os.WriteFile(completionMarker, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(directory, "apicurio-registry-app-"+apicurioVersion+"-runner.jar")
}

// startApicurio starts an empty registry, and returns its Confluent-compatible URL and a function
// that waits until it serves.
func startApicurio(t *testing.T) (url string, waitUntilReady func()) {
	t.Helper()
	jar, address := fetchApicurio(t), e2e.FindFreeAddress(t)
	host, port, _ := net.SplitHostPort(address)
	process := e2e.StartSpec(t, proc.Spec{Name: "apicurio", Path: "java", Args: []string{
		"-Xmx400m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=" + host, "-Dquarkus.http.port=" + port, "-jar", jar,
	}})
	url = "http://" + address + "/apis/ccompat/v6"
	return url, func() {
		e2e.WaitUntil(t, "Apicurio to serve", func() bool {
			if process.HasExited() {
				t.Fatal("Apicurio exited")
			}
			response, err := http.Get(url + "/subjects")
			return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	}
}
