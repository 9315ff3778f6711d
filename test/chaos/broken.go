package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/testutil/audit"
)

// A mutation is a deliberate bug in one source file, with the check that must detect it. It is
// applied with the go command's -overlay flag, so Weir needs no hook for it.
type mutation struct {
	name, check                 string
	file, original, replacement string
	faults                      []string
	exactlyOnce                 bool
}

var mutations = []*mutation{
	{
		name: "ignore-credit", check: checkCredit, faults: []string{"hang-handler"},
		file: "internal/stage/scheduler/dispatch.go", original: "w.credit--", replacement: "",
	},
	{
		name: "extra-slot", check: audit.ConcurrencyLimit, faults: []string{"hang-handler"},
		file: "processor2/main.go", original: "= c.Concurrency,", replacement: "= c.Concurrency + 1,",
	},
	{
		name: "commit-ahead", check: audit.CommitSafety, faults: []string{"hang-handler"},
		file: "internal/stage/consumer/commit.go", original: "a.partition.OffsetMap()", replacement: "offsetmap.At(a.partition.NextOffset())",
	},
	{
		name: "no-dead-letters", check: audit.NoLoss, faults: []string{"stop-worker"},
		file: "internal/stage/writebatch.go", original: "if letter == nil {", replacement: "if letter == nil || true {",
	},
	{
		name: "ignore-keys", check: audit.CallOrder, faults: []string{"hang-handler"},
		file: "internal/stage/consumer/convert.go", original: "offsetmap.HashKey(key)", replacement: "offsetmap.HashKey(key) * scheduler.Unordered",
	},
	{
		name: "reverse-batches", check: audit.SinkOrder, faults: []string{"hang-handler"},
		file: "internal/kafka/sink/producer.go", original: "p.client.Produce(context.Background(), r, promise)",
		replacement: "for i := range records { if records[i] == r { p.client.Produce(ctx, records[len(records)-1-i], promise) } }",
	},
	{
		name: "stale-duplicate", check: audit.LatestResult, faults: []string{"hang-handler"},
		file: "internal/kafka/sink/producer.go", original: "for waited :=",
		replacement: "p.client.Produce(ctx, &kgo.Record{Topic: records[0].Topic, Key: records[0].Key, Value: records[0].Value}, nil); for waited :=",
	},
	{
		name: "no-offset-map", check: checkReprocessing, faults: []string{"stop-stage", "fail-keys"},
		file: "internal/stage/consumer/commit.go", original: "a.partition.OffsetMap()", replacement: "offsetmap.At(a.partition.OffsetMap().Base)",
	},
	{
		name: "outage-rejects", check: audit.CallOrder, faults: []string{"refuse-handler"},
		file: "internal/stage/workerconn.go", original: ": scheduler.Unavailable", replacement: ": scheduler.Rejected",
	},
	{
		name: "pass-through", check: audit.ResultValues, faults: []string{"fail-handler"},
		file: "internal/kafka/sink/result.go", original: "Value: result.Value", replacement: "Value: from.Value",
	},
	{
		name: "no-transactions", check: audit.ExactlyOnce, faults: []string{"kill-stage"}, exactlyOnce: true,
		file: "internal/cli/stageflags/stageflags.go", original: "ExactlyOnce: c.ExactlyOnce", replacement: "ExactlyOnce: false",
	},
	{
		name: "never-retry", check: checkProgress, faults: []string{"stop-worker"},
		file: "internal/stage/scheduler/failure.go", original: "s.computeBackoff(t.tryCount)", replacement: "time.Hour",
	},
	{
		name: "panic-on-disconnect", check: checkExits, faults: []string{"close-connection"},
		file: "internal/stage/scheduler/worker.go", original: "kind := lost", replacement: `kind := lost; if !graceful { panic("broken") }`,
	},
	{
		name: "cursor-ahead", check: audit.CommitSafety, faults: []string{"burst-key"},
		file: "internal/stage/scheduler/cursor.go", original: "return c.oldest.Offset", replacement: "return c.newest.Offset",
	},
	{
		name: "refill-skips", check: audit.CallOrder, faults: []string{"burst-key"},
		file: "internal/stage/scheduler/cursorrefill.go", original: "c.refillOffset, c.isRefilling = record.Offset, false",
		replacement: "c.refillOffset, c.isRefilling = record.Offset+1, false",
	},
	{
		name: "unlimited-canaries", check: checkDeadLetterLimit, faults: []string{"fail-keys"},
		file: "internal/stage/scheduler/degraded.go", original: "toleratedFailureCount = 5", replacement: "toleratedFailureCount = 5000",
	},
}

func (m *mutation) applyToSource(moduleDirectory string) (string, error) {
	source, err := os.ReadFile(filepath.Join(moduleDirectory, m.file))
	if n := strings.Count(string(source), m.original); err == nil && n != 1 {
		err = fmt.Errorf("%s contains %q %d times, expected once; update the mutation %s", m.file, m.original, n, m.name)
	}
	return strings.Replace(string(source), m.original, m.replacement, 1), err
}

// buildFlags writes the overlay files, and returns the flags that apply them. It returns nil if m
// is nil.
func (m *mutation) buildFlags(env *environment) ([]string, error) {
	if m == nil {
		return nil, nil
	}
	source, err := m.applyToSource(env.moduleDirectory)
	if err != nil {
		return nil, err
	}
	sourcePath, overlayPath := filepath.Join(env.directory, "broken.go"), filepath.Join(env.directory, "overlay.json")
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {filepath.Join(env.moduleDirectory, m.file): sourcePath}})
	return []string{"-overlay", overlayPath},
		errors.Join(err, os.WriteFile(sourcePath, []byte(source), 0o600), os.WriteFile(overlayPath, overlay, 0o600))
}

type brokenCommand struct {
	Names []string `arg:"" optional:"" help:"The mutations to run. Default: all."`
}

func (c *brokenCommand) Run(ctx context.Context, out io.Writer) error {
	for _, name := range c.Names {
		if !slices.ContainsFunc(mutations, func(m *mutation) bool { return m.name == name }) {
			return fmt.Errorf("unknown mutation %q; docs/chaos.md lists them", name)
		}
	}
	var errs []error
	for _, m := range mutations {
		if ctx.Err() == nil && (len(c.Names) == 0 || slices.Contains(c.Names, m.name)) {
			errs = append(errs, m.runAndVerify(ctx, out))
		}
	}
	return errors.Join(errs...)
}

func (m *mutation) runAndVerify(ctx context.Context, out io.Writer) error {
	command := runCommand{
		Seed: 1, Faults: 4, Records: 4000, Burst: 3000, Buffer: "256KiB", Every: time.Second, ProgressTimeout: 30 * time.Second,
		Only: m.faults, ExactlyOnce: m.exactlyOnce, mutation: m,
	}
	err := command.Run(ctx, io.Discard)
	if err == nil {
		return fmt.Errorf("no check detected the mutation %s", m.name)
	}
	violation, _ := errors.AsType[*audit.Violation](err)
	runErr, _ := errors.AsType[*runError](err)
	if violation == nil || violation.Check != m.check {
		return fmt.Errorf("mutation %s: expected check %q to fail, got: %w", m.name, m.check, err)
	}
	_, _ = fmt.Fprintf(out, "%-20s %v\n", m.name, violation)
	return os.RemoveAll(runErr.directory)
}
