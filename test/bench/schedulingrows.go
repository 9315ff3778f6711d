package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/weirbridge/weir/test/bench/work"
)

const (
	schedulingCallTime  = 10 * time.Millisecond
	smallTenantCount    = 400
	updatedKeyCount     = 1000
	urgentCount         = 100
	urgentRecordSpacing = 17 * time.Millisecond
)

// newSchedulingRows returns the rows for the flags that change which records run first. Each
// starts Weir on a backlog in one partition.
func newSchedulingRows() []row {
	newTrial := func(recordCount int, measure func(context.Context, *run, *callLog) (sample, error), stageFlags ...string) *trial {
		w := weir{stageFlags: stageFlags, workerFlags: []string{"--http", "{service}"}}
		return &trial{
			contender: w.toContender(),
			load:      load{recordCount: recordCount, valueSize: 200, partitionCount: 1, delay: delay{usual: schedulingCallTime}},
			measure: func(ctx context.Context, r *run) (sample, error) {
				calls := new(callLog)
				service, err := startServer(calls)
				if err != nil {
					return nil, err
				}
				defer service.close()
				r.serviceURL = service.url
				return measure(ctx, r, calls)
			},
		}
	}
	fairBy := []string{"--fair-by", fmt.Sprintf(`.key | tonumber < %d`, smallTenantCount)}
	return []row{
		{"small-tenant", "`--fair-by`, 400 records behind 200,000", completionTime, []*trial{newTrial(200_000, measureSmallTenant, fairBy...)}},
		{"priority", "Write to call, behind 1,000,000 records", p99, []*trial{newTrial(1_000_000, measureUrgentRecords)}},
		{"latest-only", "200,000 updates of 1,000 keys", completionTime, []*trial{newTrial(200_000, measureLatestOnly, "--latest-only")}},
	}
}

// A callLog is an HTTP service that keeps the stamp of each completed call.
type callLog struct {
	mu     sync.Mutex
	stamps []work.Stamp
}

func (l *callLog) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	value, _ := io.ReadAll(r.Body) // Handle detects a truncated stamp.
	if err := work.Handle(value); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	stamp, _ := work.ParseStamp(value)
	l.mu.Lock()
	l.stamps = append(l.stamps, stamp)
	l.mu.Unlock()
	_, _ = w.Write(value)
}

// listStamps returns the stamps whose Offset is at least minOffset, in order of completion.
func (l *callLog) listStamps(minOffset int) []work.Stamp {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(l.stamps), func(s work.Stamp) bool { return s.Offset < minOffset })
}

// waitForCalls waits for count calls from minOffset on, and returns the time from the service's
// first call to the end of the last of those.
func (l *callLog) waitForCalls(ctx context.Context, r *run, minOffset, count int) (time.Duration, error) {
	if _, err := r.waitUntil(ctx, func(reading) bool { return len(l.listStamps(minOffset)) >= count }); err != nil {
		return 0, err
	}
	last := l.listStamps(minOffset)[count-1]
	return last.Start + last.Duration - l.listStamps(0)[0].Start, nil
}

// loadNewSource writes r.load to a new source topic.
func (r *run) loadNewSource(ctx context.Context) (err error) {
	if r.source, err = r.newTopic(ctx, 1); err != nil {
		return err
	}
	loader, err := r.broker.newLoader(r.source)
	if err != nil {
		return err
	}
	defer loader.Close()
	return loader.write(ctx, newGenerator(r.load), r.load.recordCount)
}

func measureSmallTenant(ctx context.Context, r *run, calls *callLog) (sample, error) {
	backlogCount := r.load.recordCount
	r.load.recordCount += smallTenantCount
	r.load.keyCount, r.load.getKey = r.load.recordCount, func(index int) int { return (index + smallTenantCount) % r.load.recordCount }
	if err := r.loadNewSource(ctx); err != nil {
		return nil, err
	}
	if err := r.startContender(ctx); err != nil {
		return nil, err
	}
	duration, err := calls.waitForCalls(ctx, r, backlogCount, smallTenantCount)
	if err != nil {
		return nil, err
	}
	s := sample{completionTime: duration.Seconds()}
	_, err = r.stopAndAudit(ctx, s, 0)
	return s, err
}

func measureLatestOnly(ctx context.Context, r *run, calls *callLog) (sample, error) {
	r.load.keyCount = min(updatedKeyCount, r.load.recordCount)
	if err := r.startWithBacklog(ctx); err != nil {
		return nil, err
	}
	// The last keyCount records are the newest of each key.
	duration, err := calls.waitForCalls(ctx, r, r.load.recordCount-r.load.keyCount, r.load.keyCount)
	if err != nil {
		return nil, err
	}
	if err := r.stop(ctx); err != nil {
		return nil, err
	}
	if commits, err := r.broker.fetchCommits(ctx, r.group); err != nil || commits[0] != r.load.recordCount {
		return nil, errors.Join(err, fmt.Errorf("the commit is at %d; expected %d", commits[0], r.load.recordCount))
	}
	return sample{completionTime: duration.Seconds(), finished: float64(len(calls.listStamps(0)))}, nil
}

// measureUrgentRecords measures from the start of each write, so the time includes the write and
// the fetch.
func measureUrgentRecords(ctx context.Context, r *run, calls *callLog) (s sample, err error) {
	r.load.keyCount = r.load.recordCount
	if r.source, err = r.broker.preload(ctx, r.load); err != nil {
		return nil, err
	}
	urgentTopic, err := r.newTopic(ctx, 1)
	if err != nil {
		return nil, err
	}
	loader, err := r.broker.newLoader(urgentTopic)
	if err != nil {
		return nil, err
	}
	defer loader.Close()
	r.source += "," + urgentTopic
	r.start = weir{slots: r.slots, workerCount: 1, stageFlags: []string{"--priority", urgentTopic + "=1"}, workerFlags: []string{"--http", "{service}"}}.start
	if err := r.startContender(ctx); err != nil {
		return nil, err
	}
	if _, err := r.waitForWarmUp(ctx); err != nil {
		return nil, err
	}

	// The urgent records' stamps continue the backfill's offsets.
	g := newGenerator(load{valueSize: r.load.valueSize, keyCount: urgentCount, partitionCount: 1, delay: r.load.delay})
	g.offsets[0] = r.load.recordCount
	var sentAt []time.Duration
	for range urgentCount {
		time.Sleep(urgentRecordSpacing)
		sentAt = append(sentAt, time.Duration(time.Now().UnixNano()))
		if err := loader.write(ctx, g, 1); err != nil {
			return nil, err
		}
	}
	duration, err := calls.waitForCalls(ctx, r, r.load.recordCount, urgentCount)
	if err != nil {
		return nil, err
	}
	var waits []float64
	for _, stamp := range calls.listStamps(r.load.recordCount) {
		waits = append(waits, (stamp.Start-sentAt[stamp.Offset-r.load.recordCount]).Seconds()*1000)
	}
	slices.Sort(waits)
	return sample{p50: waits[len(waits)/2], p99: waits[(len(waits)-1)*99/100], rate: float64(len(calls.listStamps(0))) / duration.Seconds()}, r.stop(ctx)
}
