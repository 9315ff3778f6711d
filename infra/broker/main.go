// Command broker is a Kafka-compatible broker for development, which needs
// only Go.
package main

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/weirbridge/weir/internal/cli"
	"github.com/weirbridge/weir/internal/cli/usage"
	"github.com/weirbridge/weir/internal/devbroker"
	"github.com/weirbridge/weir/internal/tlsauth"
)

type command struct {
	cli.CommonFlags

	Listen     string        `default:"127.0.0.1:9092" placeholder:"HOST:PORT" help:"Address to listen on and advertise; port 0 selects a free port."`
	DataDir    string        `type:"path" placeholder:"DIR" help:"Store topics and offsets in this directory. Without it they are lost at exit."`
	Partitions int           `default:"4" help:"Partitions of each new topic."`
	Topic      []string      `placeholder:"NAME[:PARTITIONS]" help:"Create this topic at start-up. Repeatable."`
	WriteDelay time.Duration `placeholder:"TIME" help:"Delay each produce request by this time, such as 5ms, to simulate replication."`
}

func (c *command) Run(ctx context.Context, log *zap.Logger) error {
	if len(c.Brokers) > 0 || c.KafkaConfig != "" {
		log.Warn("--brokers and --kafka-config are for clients; this broker's address is set by --listen")
	}
	if c.Partitions < 1 {
		return usage.Errorf("--partitions must be at least 1")
	}
	broker, err := devbroker.Start(devbroker.Config{
		Listen: c.Listen, DataDir: c.DataDir, Partitions: c.Partitions, Topics: c.Topic, WriteDelay: c.WriteDelay, Log: log,
	})
	if err != nil {
		return err
	}
	defer broker.Close()
	if !tlsauth.IsLoopback(broker.Address) {
		log.Warn("this broker has no authentication, and other machines can reach it")
	}
	<-ctx.Done()
	return nil
}

func main() {
	var c command
	cli.Main("broker", "A Kafka-compatible broker for development: one node, no replicas, no security.", &c, &c.CommonFlags)
}
