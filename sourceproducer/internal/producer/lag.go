package producer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/zap"
	"golang.org/x/time/rate"

	"github.com/weirbridge/weir/internal/kafka"
)

const (
	lagPollInterval = 50 * time.Millisecond
	// maxLagAge is how long a lag measurement is valid, since other producers add lag
	// too.
	maxLagAge = time.Second
)

// A lagThrottle keeps Group's lag at or below MaxLag. It sets remainingRecords from the
// measured lag, decrements it for each record, and measures again at 0.
type lagThrottle struct {
	Config
	client *kgo.Client

	remainingRecords                 int64
	measuredAt                       time.Time
	pauseLogLimiter, errorLogLimiter rate.Sometimes
}

func newLagThrottle(client *kgo.Client, config Config) *lagThrottle {
	return &lagThrottle{
		Config: config, client: client,
		pauseLogLimiter: rate.Sometimes{Interval: time.Minute}, errorLogLimiter: rate.Sometimes{Interval: time.Minute},
	}
}

// waitForCapacity blocks until one more record would not exceed MaxLag. It also blocks
// while the lag can't be measured.
func (l *lagThrottle) waitForCapacity(ctx context.Context) error {
	if l.MaxLag == 0 {
		return nil
	}
	for l.remainingRecords <= 0 || time.Since(l.measuredAt) > maxLagAge {
		lag, hasCommit, err := l.measureLag(ctx)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, kerr.GroupAuthorizationFailed), errors.Is(err, kerr.TopicAuthorizationFailed):
			return fmt.Errorf("--max-lag needs to describe group %s and topic %s: %w", l.Group, l.Topic, l.Cluster.ExplainError(err))
		case err != nil:
			l.remainingRecords = 0
			l.errorLogLimiter.Do(func() {
				l.Log.Warn("paused: cannot read the group's lag for --max-lag", zap.String("group", l.Group), zap.Error(l.Cluster.ExplainError(err)))
			})
		default:
			l.remainingRecords, l.measuredAt = l.MaxLag-lag, time.Now()
			if l.remainingRecords <= 0 {
				l.pauseLogLimiter.Do(func() { l.logPause(lag, hasCommit) })
			}
		}
		if l.remainingRecords <= 0 {
			if !kafka.Sleep(ctx, lagPollInterval) {
				return ctx.Err()
			}
		}
	}
	l.remainingRecords--
	return nil
}

func (l *lagThrottle) logPause(lag int64, hasCommit bool) {
	message := "paused: the group's lag has reached --max-lag"
	if !hasCommit {
		message += ", and it has no committed offset for this topic; check --group, and that its consumers are running"
	}
	l.Log.Info(message, zap.String("group", l.Group), zap.Int64("lag", lag))
}

// measureLag sums the lag of the topic's partitions. A partition with no committed
// offset is measured from its start offset.
func (l *lagThrottle) measureLag(ctx context.Context) (lag int64, hasCommit bool, err error) {
	// Flush, so that the end offsets include the buffered records.
	if err := l.client.Flush(ctx); err != nil {
		return 0, false, err
	}
	admin := kadm.NewClient(l.client)
	commits, err := admin.FetchOffsets(ctx, l.Group)
	if err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return 0, false, err
	}
	startOffsets, startErr := admin.ListStartOffsets(ctx, l.Topic)
	endOffsets, endErr := admin.ListEndOffsets(ctx, l.Topic)
	if err := errors.Join(commits.Error(), startErr, startOffsets.Error(), endErr, endOffsets.Error()); err != nil {
		return 0, false, err
	}
	for partition, end := range endOffsets[l.Topic] {
		position := startOffsets[l.Topic][partition].Offset
		if commit, ok := commits.Lookup(l.Topic, partition); ok && commit.At >= 0 {
			position, hasCommit = max(position, commit.At), true
		}
		lag += max(0, end.Offset-position)
	}
	return lag, hasCommit, nil
}
