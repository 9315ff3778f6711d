package test

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

// Only Amazon MSK implements AWS_MSK_IAM, so this test ends at the SASL handshake.
func TestEachCommandRequestsMSKIAMMechanism(t *testing.T) {
	t.Parallel()
	configPath := filepath.Join(t.TempDir(), "client.properties")
	if err := os.WriteFile(configPath, []byte("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=AWS_MSK_IAM\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for command, args := range map[string][]string{
		"processor1":     {"--topic", "t", "--group", "g", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"},
		"processor2":     {"--sink", "t", "--simulate", "1ms", "--stage", e2e.FindFreeAddress(t)},
		"sourceproducer": {"--topic", "t"},
	} {
		t.Run(command, func(t *testing.T) {
			t.Parallel()
			broker := kfake.MustCluster(kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "password"))
			t.Cleanup(broker.Close)
			var requested atomic.Bool
			broker.ControlKey(kmsg.SASLHandshake.Int16(), func(request kmsg.Request) (kmsg.Response, error, bool) {
				requested.Store(request.(*kmsg.SASLHandshakeRequest).Mechanism == "AWS_MSK_IAM")
				return nil, nil, false
			})
			e2e.StartSpec(t, proc.Spec{
				Name: command, Path: e2e.BuildCommand(t, command),
				Args: append(args, "--brokers", broker.ListenAddrs()[0], "--kafka-config", configPath),
				// With static credentials, the SDK contacts no metadata service.
				Env: []string{
					"AWS_ACCESS_KEY_ID=AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY=example", "AWS_SESSION_TOKEN=", "AWS_PROFILE=", "AWS_REGION=eu-west-1",
					"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
				},
			})
			e2e.WaitUntil(t, "a SASL handshake for AWS_MSK_IAM", requested.Load)
		})
	}
}
