package kafka

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/youmark/pkcs8"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"software.sslmate.com/src/go-pkcs12"

	"github.com/weirbridge/weir/internal/testutil/testcert"
)

func startFakeBroker(t *testing.T, opts ...kfake.Opt) []string {
	cluster := kfake.MustCluster(append(opts, kfake.NumBrokers(1), kfake.DefaultNumPartitions(2))...)
	t.Cleanup(cluster.Close)
	return cluster.ListenAddrs()
}

// expectConnectionResult produces a record with the given settings. If expectedError is
// set, it instead checks that Open or WaitForTopic reports an error that contains it.
func expectConnectionResult(t *testing.T, brokers []string, directory, settings, expectedError string) {
	t.Helper()
	c, err := Open(brokers, writeFile(t, directory, rand.Text(), settings), nil)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var cause error
	if err == nil {
		_, err = c.WaitForTopic(ctx, TopicSpec{Name: "secured", Create: true, OnWait: func(err error) {
			if cause = err; expectedError != "" && !isTopicMissing(err) {
				cancel()
			}
		}})
	}
	if expectedError != "" {
		if got := fmt.Sprint(err, cause); !strings.Contains(got, expectedError) {
			t.Errorf("settings %q: got error %s; expected an error that contains %q", settings, got, expectedError)
		}
		return
	}
	if err != nil {
		t.Fatalf("settings %q: connecting failed with %v (cause: %v)", settings, err, cause)
	}
	client := must(c.NewClient(kgo.DefaultProduceTopic("secured")))
	defer client.Close()
	if err := client.ProduceSync(ctx, kgo.StringRecord("x")).FirstErr(); err != nil {
		t.Errorf("settings %q: producing a record failed: %v", settings, err)
	}
}

func TestMutualTLSWithEachStoreFormat(t *testing.T) {
	t.Parallel()
	directory, ca := t.TempDir(), testcert.NewCA(t)
	client := ca.Issue(t)
	brokers := startFakeBroker(t, kfake.TLS(&tls.Config{Certificates: ca.Issue(t).ToTLSCertificates(), ClientCAs: ca.NewCertPool(), ClientAuth: tls.RequireAndVerifyClientCert}))
	writeFile(t, directory, "ca.pem", ca.CertPEM)
	writeFile(t, directory, "other.pem", testcert.NewCA(t).CertPEM)
	writeFile(t, directory, "service.cert", client.CertPEM)
	writeFile(t, directory, "service.key", client.KeyPEM)
	writeFile(t, directory, "locked.key", pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: must(pkcs8.MarshalPrivateKey(client.Key, []byte("pw"), nil))}))
	writeFile(t, directory, "client.p12", must(pkcs12.Modern.Encode(client.Key, client.Cert, nil, "pw")))
	writeFile(t, directory, "p12.jks", must(pkcs12.Modern.EncodeTrustStore([]*x509.Certificate{ca.Cert}, "pw")))
	jks, encodedJKS := keystore.New(), new(bytes.Buffer)
	must(0, jks.SetTrustedCertificateEntry("ca", keystore.TrustedCertificateEntry{Certificate: keystore.Certificate{Type: "X.509", Content: ca.Cert.Raw}}))
	must(0, jks.SetPrivateKeyEntry("me", keystore.PrivateKeyEntry{
		PrivateKey: must(x509.MarshalPKCS8PrivateKey(client.Key)), CertificateChain: []keystore.Certificate{{Type: "X.509", Content: client.Cert.Raw}},
	}, []byte("keypw")))
	must(0, jks.Store(encodedJKS, []byte("pw")))
	writeFile(t, directory, "both.jks", encodedJKS.Bytes())
	formatInlinePEM := func(text []byte) string {
		return strings.ReplaceAll(strings.TrimSpace(string(text)), "\n", " \\\n") + "\n"
	}

	const (
		trust             = "ssl.ca.location=ca.pem\n"
		identity          = "ssl.certificate.location=service.cert\nssl.key.location=service.key\n"
		skipHostnameCheck = "ssl.endpoint.identification.algorithm=\n"
		aiven             = "ssl.protocol=TLS\nssl.keystore.type=PKCS12\nssl.keystore.location=client.p12\nssl.keystore.password=pw\nssl.key.password=pw\n" +
			"ssl.truststore.location=p12.jks\nssl.truststore.password=pw\nssl.truststore.type=JKS\n"
		msk = "ssl.truststore.location=both.jks\nssl.keystore.location=both.jks\nssl.keystore.password=pw\nssl.key.password=keypw\n"
	)
	for settings, expectedError := range map[string]string{
		trust + identity: "", aiven: "", msk: "",
		trust + identity + "ssl.key.location=locked.key\nssl.key.password=pw": "",
		"ssl.truststore.certificates=" + formatInlinePEM(ca.CertPEM) + "ssl.keystore.certificate.chain=" + formatInlinePEM(client.CertPEM) + "ssl.keystore.key=" + formatInlinePEM(client.KeyPEM): "",

		aiven + "ssl.keystore.password=no":                         "wrong store password",
		msk + "ssl.key.password=no":                                "check ssl.key.password",
		identity + "ssl.certificate.location=other.pem":            "no certificate matches",
		identity + "ssl.ca.location=other.pem":                     "not trusted",
		identity + skipHostnameCheck + "ssl.ca.location=other.pem": "not trusted",
		trust: "client certificate",
	} {
		expectConnectionResult(t, brokers, directory, "security.protocol=SSL\n"+settings, expectedError)
	}
	brokersByHostname := []string{strings.Replace(brokers[0], "127.0.0.1", "localhost", 1)}
	expectConnectionResult(t, brokersByHostname, directory, "security.protocol=SSL\n"+trust+identity, "not for the name localhost")
	expectConnectionResult(t, brokersByHostname, directory, "security.protocol=SSL\n"+trust+identity+skipHostnameCheck, "")
	expectConnectionResult(t, brokers, directory, "# plaintext\nclient.id=x", "TLS")
}

func formatPasswordSettings(mechanism, password string) string {
	return fmt.Sprintf("\nsasl.mechanism=%s\nsasl.jaas.config=M required username=\"weir\" password=\"%s\";\n", mechanism, password)
}

func TestPasswordMechanisms(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		brokers := startFakeBroker(t, kfake.EnableSASL(), kfake.Superuser(mechanism, "weir", `a"b; c'`))
		expectConnectionResult(t, brokers, t.TempDir(), "security.protocol=SASL_PLAINTEXT"+formatPasswordSettings(mechanism, `a\\"b; c'`), "")
		expectConnectionResult(t, brokers, t.TempDir(), "security.protocol=SASL_PLAINTEXT"+formatPasswordSettings(mechanism, "no"), "credentials")
		expectConnectionResult(t, brokers, t.TempDir(), "security.protocol=PLAINTEXT", "SASL")
	}
}

// startTokenServer starts an OAuth server that issues an unsigned JWT, and returns the
// client settings for it and the token.
func startTokenServer(t *testing.T, secret, options string) (settings, token string) {
	encode := base64.RawURLEncoding.EncodeToString
	token = encode([]byte(`{"alg":"none"}`)) + "." + encode(fmt.Appendf(nil, `{"sub":"weir","exp":%d}`, time.Now().Unix()+3600)) + "."
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if id, secret, _ := r.BasicAuth(); id != "weir" || secret != "right" || r.FormValue("scope") != "kafka" {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"access_token":%q,"expires_in":3600}`, token)
	}))
	t.Cleanup(server.Close)
	return fmt.Sprintf(`
sasl.mechanism=OAUTHBEARER
sasl.oauthbearer.token.endpoint.url=%s
sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler
sasl.jaas.config=M required clientId='weir' clientSecret='%s' scope='kafka' %s;
`, server.URL, secret, options), token
}

// kfake does not support OAUTHBEARER, so TestSecuredApacheKafka covers the full exchange.
func TestOAuthTokenAndExtensions(t *testing.T) {
	t.Parallel()
	settings, token := startTokenServer(t, "right", "extension_logicalCluster='lkc-1'")
	c := must(Open(nil, writeFile(t, t.TempDir(), "p", "security.protocol=SASL_SSL"+settings), nil))
	_, message, err := c.config.SASL.Authenticate(t.Context(), "")
	if got, expected := string(message), "n,,\x01auth=Bearer "+token+"\x01logicalCluster=lkc-1\x01\x01"; err != nil || got != expected {
		t.Errorf("the SASL message is %q, with error %v; expected %q", got, err, expected)
	}
}

func TestSecuredApacheKafka(t *testing.T) {
	stateDirectory := os.Getenv("WEIR_TEST_SECURE_KAFKA")
	if stateDirectory == "" {
		t.Skip("set WEIR_TEST_SECURE_KAFKA to the --dir of `scripts/kafka start --secure`")
	}
	readFile := func(name string) string { return string(must(os.ReadFile(filepath.Join(stateDirectory, name)))) }
	scram, mtls := readFile("scram.properties"), readFile("mtls.properties")
	certs := filepath.Join(stateDirectory, "certs")
	oauth, _ := startTokenServer(t, "right", "")
	badOAuth, _ := startTokenServer(t, "wrong", "")
	for name, c := range map[string]struct{ settings, expectedError string }{
		"SCRAM-SHA-512":   {scram, ""},
		"SCRAM-SHA-256":   {scram + formatPasswordSettings("SCRAM-SHA-256", "weir-secret"), ""},
		"PLAIN":           {scram + formatPasswordSettings("PLAIN", "weir-secret"), ""},
		"OAUTHBEARER":     {scram + oauth, ""},
		"mTLS, JKS":       {mtls, ""},
		"mTLS, PKCS12":    {mtls + "ssl.keystore.location=" + certs + "/client.p12", ""},
		"mTLS, PEM":       {mtls + "ssl.keystore.location=" + certs + "/client.pem\nssl.key.location=" + certs + "/client.key", ""},
		"wrong password":  {scram + formatPasswordSettings("SCRAM-SHA-512", "no"), "refused the SCRAM-SHA-512 credentials"},
		"wrong secret":    {scram + badOAuth, "check the client id"},
		"no certificate":  {mtls + "ssl.keystore.location=", "client certificate"},
		"no TLS":          {scram + "security.protocol=PLAINTEXT", "TLS"},
		"unexpected TLS":  {mtls + "bootstrap.servers=" + readFile("address"), "did not complete a TLS handshake"},
		"no SASL":         {scram + "security.protocol=SSL", "requires SASL"},
		"unexpected SASL": {mtls + "security.protocol=SASL_SSL" + formatPasswordSettings("PLAIN", "x"), "does not expect SASL"},
	} {
		t.Run(name, func(t *testing.T) { expectConnectionResult(t, nil, t.TempDir(), c.settings, c.expectedError) })
	}
}

func TestWaitForTopicLogsEachCauseOnce(t *testing.T) {
	t.Parallel()
	brokers := startFakeBroker(t)
	core, logs := observer.New(zap.WarnLevel)
	c, attemptCount := must(Open(brokers, "", zap.New(core))), 0
	topic := must(c.WaitForTopic(t.Context(), TopicSpec{Name: "late", Remedy: "create it first", OnWait: func(error) {
		if attemptCount++; attemptCount == 3 {
			must(c.WaitForTopic(t.Context(), TopicSpec{Name: "late", Create: true, MaxMessageBytes: []int{5000}}))
		}
	}}))
	if topic.Partitions != 2 || topic.MaxMessageBytes != 5000 || topic.ID == [16]byte{} {
		t.Errorf("the topic is %+v; expected 2 partitions, MaxMessageBytes 5000 and a nonzero ID", topic)
	}
	if logs.Len() != 1 || logs.All()[0].Message != "waiting: topic late does not exist; create it first" {
		t.Errorf("the log entries are %v; expected one that reports the missing topic", logs.All())
	}
}

func TestOnMissingIsCalledOnlyBeforeTopicExists(t *testing.T) {
	t.Parallel()
	cluster := must(Open(startFakeBroker(t), "", nil))
	for _, expected := range []bool{true, false} {
		wasMissing := false
		must(cluster.WaitForTopic(t.Context(), TopicSpec{Name: "t", Create: true, OnMissing: func() { wasMissing = true }}))
		if wasMissing != expected {
			t.Errorf("OnMissing called: got %v, expected %v", wasMissing, expected)
		}
	}
}
