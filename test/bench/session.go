package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/weirbridge/weir/internal/testutil/proc"
)

// A brokerSession holds the state that the runs on one broker share.
type brokerSession struct {
	*options
	broker      *broker
	registryURL string
}

// runMissingTrials runs each trial until results has o.Repeats runs of it. A repeat runs every trial
// once, so that drift in the machine's speed affects all contenders equally.
func (o *options) runMissingTrials(ctx context.Context, trials []*trial, results *store) (err error) {
	trials = slices.DeleteFunc(slices.Clone(trials), func(t *trial) bool { return results.countRuns(t) >= o.Repeats })
	if len(trials) == 0 {
		return nil
	}
	o.builder = &proc.Builder{OutputDirectory: filepath.Join(o.Cache, "bin")}
	if err := buildContenders(ctx, o.Cache, o.builder, trials); err != nil {
		return err
	}
	started := time.Now()
	b, err := openBroker(ctx, o.Cache, o.Broker)
	defer func() {
		b.close()
		if !o.Keep {
			err = errors.Join(err, stopBroker(o.Cache, o.Broker))
		}
	}()
	if err != nil {
		return err
	}
	registry := startRegistry()
	defer registry.Close()
	session := &brokerSession{options: o, broker: b, registryURL: registry.URL()}
	if err := session.prepareBroker(ctx, trials); err != nil {
		return err
	}

	for repeat := range o.Repeats {
		var remaining time.Duration
		for _, t := range trials {
			seconds, _ := results.summarize(t, runTime)
			remaining += time.Duration(seconds.median*float64(time.Second)) * time.Duration(o.Repeats-results.countRuns(t))
		}
		if remaining > 0 {
			log.Printf("%s elapsed, about %s remaining.", time.Since(started).Round(time.Second), remaining.Round(time.Second))
		}
		for _, t := range orderTrials(trials, repeat) {
			if results.countRuns(t) <= repeat {
				err = errors.Join(err, session.runAndStore(ctx, t, repeat, results))
			}
			if ctx.Err() != nil {
				return errors.New("interrupted")
			}
		}
	}
	log.Printf("Took %s.", time.Since(started).Round(time.Second))
	return err
}

func (b *brokerSession) runAndStore(ctx context.Context, t *trial, repeat int, results *store) error {
	started := time.Now()
	s, err := b.runTrial(ctx, t)
	label := fmt.Sprintf("%d/%d %s", repeat+1, b.Repeats, t.getID())
	if err != nil {
		log.Printf("%s: FAILED: %v", label, err)
		summary, _, _ := strings.Cut(err.Error(), "\n")
		return fmt.Errorf("run %s failed: %s", label, summary)
	}
	s[runTime] = time.Since(started).Seconds()
	log.Printf("%s: %s", label, s)
	return results.addRun(t, storedRun{b.version, s})
}

// prepareBroker warms up a new JVM with small requests and, if a trial has a large backlog, first
// with large requests and transactions.
func (b *brokerSession) prepareBroker(ctx context.Context, trials []*trial) error {
	if !b.broker.needsWarmUp {
		return nil
	}
	log.Print("Warming up the broker.")
	drain := func(ctx context.Context, r *run) (sample, error) {
		if err := r.startWithBacklog(ctx); err != nil {
			return nil, err
		}
		if _, err := r.waitForResults(ctx, r.load.recordCount/2); err != nil {
			return nil, err
		}
		return nil, r.stop(ctx)
	}
	var warmUps []*trial
	if slices.ContainsFunc(trials, func(t *trial) bool { return t.load.recordCount*t.load.valueSize > 50e6 }) {
		for _, c := range []contender{newCopyLoop(), exactlyOnce.toContender()} {
			warmUps = append(warmUps, &trial{contender: c, load: noDelayLoad, measure: drain})
		}
	}
	lowRate := newLatencyTrial(newCopyLoop("-flush"))
	for _, t := range append(warmUps, lowRate, lowRate) {
		if _, err := b.runTrial(ctx, t); err != nil {
			return fmt.Errorf("warm up the broker: %w", err)
		}
	}
	return nil
}
