package testkafka

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
)

// StartSASLFake starts a kfake that requires SASL. It returns the path of a --kafka-config file
// with the broker's address and credentials.
func StartSASLFake(t testing.TB) (configPath string) {
	t.Helper()
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "password"))
	if err != nil {
		t.Fatalf("start kfake: %v", err)
	}
	t.Cleanup(fake.Close)
	configPath = filepath.Join(t.TempDir(), "client.properties")
	settings := "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.username=user\nsasl.password=password\nbootstrap.servers="
	if err := os.WriteFile(configPath, []byte(settings+fake.ListenAddrs()[0]), 0o600); err != nil {
		t.Fatal(err)
	}
	return configPath
}
