package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/kafka"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

const (
	apacheKafka    = "kafka"
	embeddedBroker = "embedded"
)

// A broker is a connection to a broker that may outlive this process.
type broker struct {
	address     string
	needsWarmUp bool // needsWarmUp is true for a newly started JVM.
	cluster     *kafka.Cluster
	admin       *kadm.Client
}

// openBroker connects to the broker that an earlier run with --keep left running, or starts one.
func openBroker(ctx context.Context, cache, name string) (*broker, error) {
	b := &broker{}
	var err error
	switch name {
	case apacheKafka:
		cluster := proc.ApacheKafka{StateDirectory: filepath.Join(cache, name)}
		if _, err = cluster.GetPID(ctx, 1); err == nil {
			b.address, err = cluster.GetAddress(ctx)
		} else {
			b.needsWarmUp = true
			b.address, err = cluster.Start(ctx)
		}
	default:
		if _, b.address = findEmbedded(cache); b.address == "" {
			b.address, err = startEmbedded(cache)
		}
	}
	if err != nil {
		return b, err
	}
	if b.cluster, err = kafka.Open([]string{b.address}, "", nil); err != nil {
		return b, err
	}
	client, err := b.newClient()
	if err != nil {
		return b, err
	}
	b.admin = kadm.NewClient(client)
	return b, retryUntilSuccess(ctx, func() error { return client.Ping(ctx) })
}

func (b *broker) close() {
	if b.admin != nil {
		b.admin.Close()
	}
}

func getEmbeddedCommand(cache, address string) []string {
	spec := proc.NewBrokerSpec("--listen", address, "--write-delay", "5ms")
	return append([]string{filepath.Join(cache, "bin", spec.Package)}, spec.Args...)
}

// startEmbedded does not use proc.Start, because with --keep the broker outlives this process.
func startEmbedded(cache string) (string, error) {
	address, err := proc.FindFreeAddress()
	if err != nil {
		return "", err
	}
	command := getEmbeddedCommand(cache, address)
	cmd := exec.Command(command[0], command[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	return address, writeFile(filepath.Join(cache, embeddedBroker), fmt.Sprint(cmd.Process.Pid, " ", address))
}

// findEmbedded returns the running embedded broker, if any. It compares the command line because
// the saved pid may have been reused.
func findEmbedded(cache string) (pid int, address string) {
	state, _ := os.ReadFile(filepath.Join(cache, embeddedBroker))
	if _, err := fmt.Sscan(string(state), &pid, &address); err != nil {
		return 0, ""
	}
	running, _ := proc.RunCommand(context.Background(), "ps", "-ww", "-o", "args=", "-p", fmt.Sprint(pid))
	if running != strings.Join(getEmbeddedCommand(cache, address), " ") {
		return 0, ""
	}
	return pid, address
}

// stopBroker stops a broker if it runs, and deletes its data.
func stopBroker(cache, name string) (err error) {
	state := filepath.Join(cache, name)
	if name == apacheKafka {
		err = (&proc.ApacheKafka{StateDirectory: state}).Stop()
	} else if pid, _ := findEmbedded(cache); pid > 0 {
		err = syscall.Kill(pid, syscall.SIGKILL)
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(state)
}

func (b *broker) newClient(options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(b.address), kgo.MetadataMinAge(20*time.Millisecond))...)
}

// createTopic creates a topic, and waits until the offsets of every partition can be listed.
func (b *broker) createTopic(ctx context.Context, name string, partitions int) error {
	if _, err := b.admin.CreateTopic(ctx, int32(partitions), 1, nil, name); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return fmt.Errorf("create topic %s: %w", name, err)
	}
	return retryUntilSuccess(ctx, func() error {
		_, err := b.countRecords(ctx, name)
		return err
	})
}

// listEndOffsets returns each partition's last stable offset.
func (b *broker) listEndOffsets(ctx context.Context, topic string) (map[int32]int64, error) {
	listed, err := b.admin.ListCommittedOffsets(ctx, topic)
	if err = errors.Join(err, listed.Error()); err != nil {
		return nil, fmt.Errorf("list the offsets of %s: %w", topic, err)
	}
	ends := map[int32]int64{}
	listed.Each(func(o kadm.ListedOffset) { ends[o.Partition] = o.Offset })
	return ends, nil
}

// countRecords sums the end offsets. It fetches no records, so it is cheap enough to poll during a
// measurement.
func (b *broker) countRecords(ctx context.Context, topic string) (int, error) {
	ends, err := b.listEndOffsets(ctx, topic)
	total := 0
	for _, end := range ends {
		total += int(end)
	}
	return total, err
}

func (b *broker) fetchCommits(ctx context.Context, group string) (map[int]int, error) {
	fetched, err := b.admin.FetchOffsets(ctx, group)
	if err = errors.Join(err, fetched.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("fetch the commits of %s: %w", group, err)
	}
	commits := map[int]int{}
	fetched.Each(func(o kadm.OffsetResponse) { commits[int(o.Partition)] = max(int(o.At), 0) })
	return commits, nil
}

func retryUntilSuccess(ctx context.Context, attempt func() error) error {
	deadline := time.Now().Add(time.Minute)
	for {
		if err := attempt(); err == nil || time.Now().After(deadline) || proc.Sleep(ctx, 20*time.Millisecond) != nil {
			return err
		}
	}
}
