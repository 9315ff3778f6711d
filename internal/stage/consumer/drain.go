package consumer

import (
	"context"
	"slices"
	"time"

	"github.com/weirbridge/weir/internal/kafka"
)

const (
	// finalCommitTimeout bounds the commit that follows a drain.
	finalCommitTimeout    = 5 * time.Second
	finalCommitRetryDelay = 20 * time.Millisecond
	drainPollInterval     = 2 * time.Millisecond
)

// A drainer releases partitions without repeating their finished records.
type drainer struct {
	config     *Config
	dispatcher Dispatcher
	latency    *BrokerLatency
	partitions *partitionTable
	committer  *committer
}

// drainAndCommit stops dispatch for assignments, waits for their in-flight records,
// commits, and drops them. It returns once no worker can write their results, so that
// the group may reassign them.
func (d *drainer) drainAndCommit(assignments []*Assignment) error {
	d.dispatcher.Update(func() {
		for _, a := range assignments {
			d.partitions.scheduler.Revoke(a.partition)
		}
	})
	for deadline := time.Now().Add(d.config.DrainTimeout); !d.isDrained(assignments); time.Sleep(drainPollInterval) {
		if time.Now().After(deadline) {
			d.config.Log.Warn("--drain expired; the records still in flight will be redelivered")
			break
		}
	}
	d.waitForRateCooldown(assignments)
	d.dispatcher.Update(func() {
		for _, a := range assignments {
			a.isReleased = a.partition.IsDrained() && d.config.Member.MayRemoveClaim()
		}
	})
	err := d.commitWithRetries()
	d.partitions.drop(assignments)
	d.dispatcher.WaitForClosingWorkers()
	return err
}

// waitForRateCooldown delays the release of the stage's last partitions, which removes its claim
// on the group's rate, until its calls no longer count towards that rate.
func (d *drainer) waitForRateCooldown(assignments []*Assignment) {
	var cooldown time.Duration
	d.dispatcher.Update(func() {
		if !slices.ContainsFunc(d.partitions.listLocked(), func(a *Assignment) bool { return !slices.Contains(assignments, a) }) {
			cooldown = d.partitions.scheduler.GetRateCooldown()
		}
	})
	time.Sleep(cooldown)
}

func (d *drainer) isDrained(assignments []*Assignment) (drained bool) {
	d.dispatcher.View(func() {
		drained = !slices.ContainsFunc(assignments, func(a *Assignment) bool { return !a.dropped.Load() && !a.partition.IsDrained() })
	})
	return drained
}

func (d *drainer) commitWithRetries() error {
	ctx, cancel := context.WithTimeout(context.Background(), d.latency.extendTimeout(finalCommitTimeout))
	defer cancel()
	for {
		err := d.committer.commit(ctx)
		// If only the group state is uncommitted, the next owner inherits this stage's claim.
		if err == nil || len(d.partitions.filter(func(a *Assignment) bool { return a.hasUncommittedOffsets(time.Now()) })) == 0 {
			return nil
		}
		if !isRetriable(err) {
			return err
		}
		if kafka.Sleep(ctx, finalCommitRetryDelay); ctx.Err() != nil {
			return err
		}
	}
}
