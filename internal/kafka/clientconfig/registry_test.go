package clientconfig

import (
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
)

// sendRegistryRequest returns the response's body, or the text of the first error.
func sendRegistryRequest(path string) string {
	config, err := LoadRegistry("kafka-config", path, zap.NewNop())
	if err != nil {
		return err.Error()
	}
	request, _ := http.NewRequest(http.MethodGet, config.URLs[0], nil)
	if err := config.Authorize(request); err != nil {
		return err.Error()
	}
	response, err := config.HTTPClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestRegistryCredentialsAndTLS(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/token" {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprint(w, `{"access_token":"issued"}`)
			return
		}
		_, _ = fmt.Fprint(w, request.Header.Get("Authorization"), " ", request.Header.Get("Target-Sr-Cluster"))
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	directory := t.TempDir()
	if err := os.WriteFile(filepath.Join(directory, "ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600); err != nil {
		t.Fatal(err)
	}
	const trust = "schema.registry.ssl.ca.location=ca.pem\n"
	basic := "Basic " + base64.StdEncoding.EncodeToString([]byte("u:p:q"))
	for settings, expected := range map[string]string{
		"ssl.ca.location=ca.pem": "certificate",
		"schema.registry.ssl.truststore.location=ca.pem\nbasic.auth.user.info=u:p:q":                                             basic,
		trust + "schema.registry.basic.auth.user.info=u:p:q":                                                                     basic,
		trust + "schema.registry.url=" + strings.Replace(server.URL, "//", "//u:p%3Aq@", 1):                                      basic,
		trust + "basic.auth.credentials.source=SASL_INHERIT\nsasl.username=u\nsasl.password=p:q":                                 basic,
		trust + "bearer.auth.token=static\nbearer.auth.logical.cluster=lsrc-1":                                                   "Bearer static lsrc-1",
		trust + "bearer.auth.client.id=a\nbearer.auth.client.secret=b\nbearer.auth.issuer.endpoint.url=" + server.URL + "/token": "Bearer issued",
		"basic.auth.user.info={{ SR_API_KEY }}:{{ SR_API_SECRET }}":                                                              "placeholder",
		"basic.auth.credentials.source=USER_INFO":                                                                                "USER:PASSWORD",
		"schema.registry.ssl.ca.locaton=ca.pem":                                                                                  "check its spelling",
	} {
		path := filepath.Join(directory, "client.properties")
		if err := os.WriteFile(path, []byte("schema.registry.url="+server.URL+"\n"+settings), 0o600); err != nil {
			t.Fatal(err)
		}
		if actual := sendRegistryRequest(path); !strings.Contains(actual, expected) {
			t.Errorf("%q gave %q; expected %q", settings, actual, expected)
		}
	}
}
