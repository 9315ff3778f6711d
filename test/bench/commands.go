package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

// measureDirectCat measures the rate at which r.slots goroutines run cat, without Kafka.
func measureDirectCat(ctx context.Context, r *run) (sample, error) {
	value := newGenerator(noDelayLoad).nextRecord().Value
	var callCount atomic.Int64
	var slots errgroup.Group
	started := time.Now()
	for range r.slots {
		slots.Go(func() error {
			for ; time.Since(started) < r.scaleDuration(rateWindow); callCount.Add(1) {
				cmd := exec.CommandContext(ctx, "/bin/sh", "-c", "cat")
				cmd.Stdin = bytes.NewReader(value)
				if _, err := cmd.Output(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := slots.Wait()
	return sample{rate: float64(callCount.Load()) / time.Since(started).Seconds()}, err
}

// measureDeadLettersAndReplay dead-letters the backlog, and then times dlt replay from start to
// exit. The contender's dead-letter topic must be r.sink. The audit of the replayed records covers
// both steps.
func measureDeadLettersAndReplay(ctx context.Context, r *run) (sample, error) {
	if err := r.startWithBacklog(ctx); err != nil {
		return nil, err
	}
	s, err := r.measureRateWindow(ctx)
	if err != nil {
		return nil, err
	}
	if _, err := r.waitForResults(ctx, r.load.recordCount); err != nil {
		return nil, err
	}
	if err := r.stop(ctx); err != nil {
		return nil, err
	}
	topic, err := r.newTopic(ctx, sinkPartitions)
	if err != nil {
		return nil, err
	}
	started := time.Now()
	args := []string{"dlt", "replay", "--brokers", r.broker.address, "--topic", r.source, "--dlt", r.sink, "--to", topic}
	replay, err := r.startProcess(proc.Spec{Name: "replay", Package: proc.StagePackage, Args: args}, r.WeirEnv)
	if err != nil {
		return nil, err
	}
	if code, err := replay.Wait(ctx); err != nil {
		return nil, err
	} else if code != 0 {
		return nil, fmt.Errorf("dlt replay exited with status %d, expected 0", code)
	}
	s[replayRate] = float64(r.load.recordCount) / time.Since(started).Seconds()
	_, err = r.auditTopic(ctx, topic, nil, r.load.recordCount)
	return s, err
}
