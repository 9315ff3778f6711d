// Package testkafka provides a Kafka broker for tests, with helpers to produce and read records.
// Helpers fail the test on an error, so call them from the test's goroutine.
package testkafka

import (
	"context"
	"crypto/rand"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/devbroker"
	"github.com/weirbridge/weir/internal/kafka"
)

// defaultTimeout is the timeout of every helper. Only a failing test reaches it.
const defaultTimeout = 60 * time.Second

// Broker is one test's handle to a cluster. The cluster may be shared with other tests, so get
// topic and group names from NewTopic and NewName.
type Broker struct {
	// Addresses are the bootstrap addresses.
	Addresses []string
	// Cluster creates clients with the same options as Weir's commands.
	Cluster *kafka.Cluster
	// Admin is for operations that have no helper.
	Admin *kadm.Client
	// Fake is the cluster to inject faults into. It is nil on Apache Kafka.
	Fake *kfake.Cluster

	t           testing.TB
	adminClient *kgo.Client
}

// Start connects to the Apache Kafka named by WEIR_TEST_BROKERS, or else starts a kfake.
func Start(t testing.TB) *Broker {
	t.Helper()
	if addresses := os.Getenv("WEIR_TEST_BROKERS"); addresses != "" {
		return connect(t, strings.Split(addresses, ","))
	}
	return StartFake(t)
}

// StartFake starts a kfake, and closes it at test cleanup. Like scripts/kafka, it has one node and
// auto-creates topics with 4 partitions. opts, such as kfake.NumBrokers(3), override those
// defaults.
func StartFake(t testing.TB, opts ...kfake.Opt) *Broker {
	t.Helper()
	fake, err := kfake.NewCluster(append(devbroker.NewDefaultOptions(), opts...)...)
	if err != nil {
		t.Fatalf("start kfake: %v", err)
	}
	t.Cleanup(fake.Close)
	devbroker.FixAbortedTransactionFetch(fake)
	b := connect(t, fake.ListenAddrs())
	b.Fake = fake
	return b
}

func connect(t testing.TB, addresses []string) *Broker {
	t.Helper()
	cluster, err := kafka.Open(addresses, "", nil)
	if err != nil {
		t.Fatal(err)
	}
	b := &Broker{Addresses: addresses, Cluster: cluster, t: t}
	b.adminClient = b.NewClient(kgo.MetadataMinAge(10 * time.Millisecond))
	b.Admin = kadm.NewClient(b.adminClient)
	return b
}

// Address returns the value for --brokers.
func (b *Broker) Address() string { return strings.Join(b.Addresses, ",") }

// NewClient makes a client that is closed when the test ends.
func (b *Broker) NewClient(opts ...kgo.Opt) *kgo.Client {
	b.t.Helper()
	client, err := b.Cluster.NewClient(opts...)
	b.requireNoError("create a client", err)
	b.t.Cleanup(client.Close)
	return client
}

var invalidNameCharacters = regexp.MustCompile(`[^a-zA-Z0-9]+`)

// NewName returns a unique group or topic name. At test cleanup, all topics with that prefix are
// deleted, including a dead-letter topic.
func (b *Broker) NewName() string {
	test := invalidNameCharacters.ReplaceAllString(b.t.Name(), "-")
	name := test[:min(len(test), 40)] + "-" + strings.ToLower(rand.Text()[:8])
	if b.Fake == nil {
		b.t.Cleanup(func() { b.deleteTopics(name) })
	}
	return name
}

func (b *Broker) deleteTopics(prefix string) {
	ctx, cancel := b.newContext()
	defer cancel()
	topics, err := b.Admin.ListTopics(ctx)
	for name := range topics {
		if err == nil && strings.HasPrefix(name, prefix) {
			_, err = b.Admin.DeleteTopics(ctx, name)
		}
	}
	if err != nil {
		b.t.Logf("failed to delete the topics with prefix %s: %v", prefix, err)
	}
}

// newContext does not derive from t.Context, which is cancelled before cleanup functions run.
func (b *Broker) newContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), defaultTimeout)
}

func (b *Broker) requireNoError(operation string, err error) {
	b.t.Helper()
	if err != nil {
		b.t.Fatalf("%s: %v", operation, b.Cluster.ExplainError(err))
	}
}

// retryUntilSuccess calls attempt until it returns nil. After defaultTimeout it fails the test
// with the last error.
func (b *Broker) retryUntilSuccess(operation string, attempt func(context.Context) error) {
	b.t.Helper()
	ctx, cancel := b.newContext()
	defer cancel()
	var lastErr error
	for ctx.Err() == nil {
		err := attempt(ctx)
		if err == nil {
			return
		}
		if lastErr == nil || ctx.Err() == nil {
			lastErr = err
		}
		time.Sleep(20 * time.Millisecond)
	}
	b.requireNoError(operation, lastErr)
}

// Connect returns a Broker for a running cluster, such as one that a parent test
// started. address is a comma-separated list of bootstrap addresses.
func Connect(t testing.TB, address string) *Broker {
	t.Helper()
	return connect(t, strings.Split(address, ","))
}
