package proc

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
)

// ApacheKafka controls a loopback cluster through scripts/kafka. Nodes are numbered
// from 1. They outlive this process unless Stop is called.
type ApacheKafka struct {
	StateDirectory string
	// Env holds additional NAME=VALUE variables for the script and the nodes.
	Env []string
}

// Start starts an empty cluster on free ports, and returns its bootstrap addresses,
// separated by commas. flags are those of `scripts/kafka start`.
func (k *ApacheKafka) Start(ctx context.Context, flags ...string) (string, error) {
	return k.runScript(ctx, append([]string{"start", "--port", "0"}, flags...)...)
}

// GetAddress returns the bootstrap addresses of a cluster that was started earlier.
func (k *ApacheKafka) GetAddress(ctx context.Context) (string, error) {
	return k.runScript(ctx, "address")
}

// GetPID returns a node's process id, or an error if the node is not running.
func (k *ApacheKafka) GetPID(ctx context.Context, node int) (int, error) {
	output, err := k.runScript(ctx, "pid", strconv.Itoa(node))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(output)
}

// KillNode sends SIGKILL to a node.
func (k *ApacheKafka) KillNode(ctx context.Context, node int) error {
	_, err := k.runScript(ctx, "kill", strconv.Itoa(node))
	return err
}

// RestartNode stops a node gracefully if it is running, starts it, and waits until it is ready.
func (k *ApacheKafka) RestartNode(ctx context.Context, node int) error {
	_, err := k.runScript(ctx, "restart", strconv.Itoa(node))
	return err
}

// Stop kills all nodes, and keeps their data and logs.
func (k *ApacheKafka) Stop() error {
	_, err := k.runScript(context.Background(), "stop")
	return err
}

func (k *ApacheKafka) runScript(ctx context.Context, args ...string) (string, error) {
	moduleDirectory, err := FindModuleDirectory()
	if err != nil {
		return "", err
	}
	script := filepath.Join(moduleDirectory, "scripts", "kafka")
	return RunCommand(ctx, "env", slices.Concat(k.Env, []string{script}, args, []string{"--dir", k.StateDirectory})...)
}
