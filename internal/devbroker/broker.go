// Package devbroker runs a Kafka-compatible broker inside the process, for
// development and tests. It is franz-go's kfake: one node, with no replicas.
package devbroker

import (
	"cmp"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/tlsauth"
)

const (
	defaultPartitions = 4
	maxPartitions     = 10_000
)

// Config configures a broker. The zero value selects in-memory storage and a free loopback
// port.
type Config struct {
	// Listen is the address to listen on and to advertise. Default 127.0.0.1:0.
	Listen string
	// DataDir, if set, is the directory in which topics and offsets persist across restarts.
	DataDir string
	// Partitions is the partition count of topics that do not specify one. Default 4.
	Partitions int
	// Topics are created at start-up, unless they exist. Each is NAME or NAME:PARTITIONS.
	Topics []string
	// WriteDelay delays each produce request. It does not block other connections.
	WriteDelay time.Duration
	// Log may be nil.
	Log *zap.Logger
}

// Broker is a running broker. Close stops it, and saves its state if it has a
// DataDir.
type Broker struct {
	*kfake.Cluster
	// Address is the bootstrap address, host:port.
	Address string
}

// NewDefaultOptions are the options that make kfake behave like scripts/kafka.
func NewDefaultOptions() []kfake.Opt {
	return []kfake.Opt{
		kfake.NumBrokers(1),
		kfake.AllowAutoTopicCreation(),
		kfake.DefaultNumPartitions(defaultPartitions),
		kfake.GroupMinSessionTimeout(time.Second),
	}
}

// Start returns when the broker accepts connections and config.Topics exist. The broker
// creates other topics for clients that request automatic creation.
func Start(config Config) (*Broker, error) {
	partitions := cmp.Or(config.Partitions, defaultPartitions)
	if partitions < 1 || partitions > maxPartitions {
		return nil, usage.Errorf("--partitions must be from 1 to %d", maxPartitions)
	}
	topics, err := parseTopics(config.Topics, partitions)
	if err != nil {
		return nil, err
	}
	listener, err := tlsauth.Listen("--listen", cmp.Or(config.Listen, "127.0.0.1:0"))
	if err != nil {
		return nil, err
	}
	if config.WriteDelay > 0 {
		listener = delayedListener{listener, config.WriteDelay}
	}
	cluster, err := kfake.NewCluster(append(NewDefaultOptions(),
		kfake.ListenFn(func(string, string) (net.Listener, error) { return listener, nil }),
		kfake.DefaultNumPartitions(partitions),
		kfake.DataDir(config.DataDir),
	)...)
	if err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("cannot start the broker: %w", err)
	}
	FixAbortedTransactionFetch(cluster)
	for name, partitions := range topics {
		if cluster.TopicInfo(name) != nil {
			continue
		}
		if err := cluster.CreateTopic(name, partitions, nil); err != nil {
			cluster.Close()
			return nil, fmt.Errorf("cannot create topic %s: %w", name, err)
		}
	}
	broker := &Broker{Cluster: cluster, Address: listener.Addr().String()}
	if config.Log != nil {
		config.Log.Info("listening", zap.String("address", broker.Address),
			zap.String("data", cmp.Or(config.DataDir, "in memory")), zap.String("use", "development only"))
	}
	return broker, nil
}

func parseTopics(specs []string, defaultPartitions int) (map[string]int32, error) {
	topics := make(map[string]int32)
	for _, spec := range specs {
		name, count, hasCount := strings.Cut(spec, ":")
		if err := kafka.CheckTopicName(name); err != nil {
			return nil, err
		}
		partitions := defaultPartitions
		if hasCount {
			partitions, _ = strconv.Atoi(count)
		}
		if partitions < 1 || partitions > maxPartitions {
			return nil, usage.Errorf("--topic %q: write NAME or NAME:PARTITIONS, with 1 to %d partitions", spec, maxPartitions)
		}
		topics[name] = int32(partitions)
	}
	return topics, nil
}
