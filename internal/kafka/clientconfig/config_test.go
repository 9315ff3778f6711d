package clientconfig

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/text/encoding/unicode"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func writeFile[T string | []byte](t *testing.T, directory, name string, content T) string {
	t.Helper()
	path := filepath.Join(directory, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func loadContent(t *testing.T, content string) (Config, error) {
	t.Helper()
	return Load(writeFile(t, t.TempDir(), "client.properties", content), zap.NewNop())
}

func getInitialSASLMessage(t *testing.T, c Config) string {
	t.Helper()
	_, message, err := c.SASL.Authenticate(t.Context(), "")
	if err != nil {
		t.Fatal(err)
	}
	return string(message)
}

func TestConfluentFileIsParsedInEachEncoding(t *testing.T) {
	original := string(must(os.ReadFile("testdata/confluent.properties")))
	for name, content := range map[string]string{
		"clean":               original,
		"CRLF and BOM":        "\ufeff" + strings.ReplaceAll(original, "\n", "\r\n"),
		"trailing whitespace": strings.ReplaceAll(original, "\n", " \t\n"),
		"double quotes":       strings.ReplaceAll(original, "'", `"`),
		"UTF-16":              must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(original)),
		"librdkafka": "bootstrap.servers=pkc-00000.example.invalid:9092\nsecurity.protocol=sasl_ssl\n" +
			"sasl.mechanisms=PLAIN\nsasl.username=weir\nsasl.password=s3cret+/=\nsession.timeout.ms=45000\nacks=all",
	} {
		t.Run(name, func(t *testing.T) {
			core, logs := observer.New(zap.DebugLevel)
			c := must(Load(writeFile(t, t.TempDir(), "p", content), zap.New(core)))
			got := fmt.Sprintf("%v %q %v", c.Brokers, getInitialSASLMessage(t, c), c.GetTLS().InsecureSkipVerify)
			if expected := `[pkc-00000.example.invalid:9092] "\x00weir\x00s3cret+/=" false`; got != expected {
				t.Errorf("the brokers, SASL message and InsecureSkipVerify are %s; expected %s", got, expected)
			}
			if logs.Len() != 1 || !strings.Contains(fmt.Sprint(logs.All()[0].ContextMap()), "acks") {
				t.Errorf("expected the ignored keys listed once, got %v", logs.All())
			}
		})
	}
}

func TestIAMWithoutImportIsRejectedWithImportPath(t *testing.T) {
	const expected = `import _ "github.com/weirbridge/weir/pkg/mskiam"`
	for _, content := range []string{
		"sasl.mechanism=AWS_MSK_IAM",
		"sasl.mechanism=AWS_MSK_IAM\nsasl.jaas.config=M required awsProfileName=p;",
		"sasl.mechanism=OAUTHBEARER\nsasl.login.callback.handler.class=software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler",
	} {
		if _, err := loadContent(t, "security.protocol=SASL_SSL\n"+content); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("settings %q: Load returned %v; expected an error that contains %s", content, err, expected)
		}
	}
}

func TestInvalidSettingsAreRejectedWithoutLeakingSecrets(t *testing.T) {
	const plain = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\nsasl.jaas.config=M required "
	for content, expected := range map[string]string{
		"sasl.password=s3cret":               "security.protocol is not",
		"":                                   "no Kafka settings",
		`security.protocol="SSL"`:            "in quotes",
		"security.protocl=SSL":               "check its spelling",
		"security.protocol=TLS":              "use PLAINTEXT, SSL",
		"spring.kafka.security.protocol=SSL": "use the plain names",
		"security.protocol=SSL\nssl.crl.location=x":              `"ssl.crl.location" is not supported`,
		"security.protocol=SSL\nssl.ca.location=gone.pem":        "no such file",
		"security.protocol=SSL\nssl.enabled.protocols=TLSv1":     "must allow TLSv1.2",
		"security.protocol=SASL_SSL\nsasl.mechanism=GSSAPI":      "not supported",
		plain + `username="a" password="s3cret;`:                 "malformed",
		plain + "\n username=\"a\"\n password=\"s3cret\";":       "backslash",
		plain + `username='{{ CLUSTER_API_KEY }}' password='x';`: "placeholder",
		plain + `username=a password=s3cret useKeyTab=true;`:     `"useKeyTab"`,
	} {
		_, err := loadContent(t, content)
		if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("settings %q: Load returned %v; expected an error that contains %q and no secret", content, err, expected)
		}
	}
}

func TestSettingsThatWouldChangeResultsIfIgnoredAreRejected(t *testing.T) {
	t.Parallel()
	for content, expected := range map[string]string{
		"session.timeout.ms=5999":              "at least 6000",
		"session.timeout.ms=45s":               "use an integer",
		"auto.offset.reset=none":               "use earliest or latest",
		"compression.type=brotli":              "use none, gzip, snappy, lz4 or zstd",
		"partitioner=consistent_random":        "murmur2",
		"partitioner=fnv1a":                    "murmur2",
		"partitioner.class=com.example.ByZone": "murmur2",
	} {
		if _, err := loadContent(t, content); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("settings %s: Load returned %v; expected an error that contains %q", content, err, expected)
		}
	}
	for _, content := range []string{
		"partitioner=murmur2_random",
		"partitioner.class=org.apache.kafka.clients.producer.internals.DefaultPartitioner",
	} {
		if _, err := loadContent(t, "client.id=x\n"+content); err != nil {
			t.Errorf("settings %s: Load returned %v; expected no error", content, err)
		}
	}
}

func TestBrokerSettingsInAClientFileAreIgnored(t *testing.T) {
	t.Parallel()
	for _, client := range []string{"client.id=x\n", "security.protocol=SASL_SSL" + "\nsasl.mechanism=PLAIN\nsasl.jaas.config=M required username=a password=b;\n"} {
		for _, line := range []string{
			"ssl.client.auth=required",
			"ssl.principal.mapping.rules=DEFAULT",
			"ssl.allow.san.changes=true",
			"sasl.enabled.mechanisms=PLAIN",
			"sasl.mechanism.inter.broker.protocol=PLAIN",
			"sasl.mechanism.controller.protocol=PLAIN",
			"sasl.server.callback.handler.class=com.example.Handler",
			"sasl.oauthbearer.jwks.endpoint.url=file:///jwks.json",
			"sasl.oauthbearer.expected.audience=kafka",
			"security.inter.broker.protocol=SASL_SSL",
			"listener.name.internal.plain.sasl.jaas.config=M required;",
		} {
			if _, err := loadContent(t, client+line); err != nil {
				t.Errorf("settings %q: Load returned %v; expected no error", client+line, err)
			}
		}
	}
}

func TestLineContinuationProducesNoEscapeHint(t *testing.T) {
	if hint := must(Load("testdata/confluent.properties", zap.NewNop())).EscapeHint; hint != "" {
		t.Errorf("a line continuation in sasl.jaas.config produced the hint %q", hint)
	}
}
