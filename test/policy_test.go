package test

import (
	"context"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
)

// isInFailedShard matches every second key.
func isInFailedShard(c audit.Call) bool {
	keyNumber, _ := strconv.Atoi(strings.TrimPrefix(string(c.Key), "key-"))
	return keyNumber%2 == 0
}

func TestAFailingRecordDelaysOnlyItsKey(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		handler      audit.Handler
		failingCount int64
		timeout      string
	}{
		"500":     {audit.RespondWith(500), 200, "60s"},
		"503":     {audit.RespondWith(503), 200, "60s"},
		"timeout": {audit.BlockUntil(nil), 16, "1s"},
		"Retry-After": {func(context.Context, audit.Call) audit.Reply {
			return audit.Reply{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"300"}}}
		}, 4, "60s"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const validCount = 500
			p := e2e.New(t, 1)
			isFailing := func(call audit.Call) bool { return call.Position.Offset < c.failingCount }
			p.Service.SetHandler(audit.SelectHandler(isFailing, c.handler, audit.Echo))
			p.Produce(int(c.failingCount)+validCount, 1000)
			// With this backoff, each failing record can be retried only after the test's timeout.
			p.StartWorker(p.StartStage("--backoff", "5m", "--backoff-max", "5m"), 8, "--timeout", c.timeout)
			e2e.WaitUntil(t, "a call for every valid record", func() bool {
				return p.Service.CountCalls(func(call audit.Call) bool { return !isFailing(call) }) >= validCount
			})
		})
	}
}

func TestAPartialOutageDeadLettersOnlyCanaries(t *testing.T) {
	t.Parallel()
	var callCount atomic.Int64
	for name, c := range map[string]struct {
		isAffected         func(audit.Call) bool
		statusCode         int
		maxDeadLetterCount int
	}{
		"failed shard":          {isInFailedShard, 500, 5},
		"intermittent failures": {func(audit.Call) bool { return callCount.Add(1)%3 > 0 }, 502, 0},
		"every record rejected": {func(audit.Call) bool { return true }, 400, 5},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			p.Service.SetHandler(audit.SelectHandler(c.isAffected, audit.RespondWith(c.statusCode), audit.Echo))
			p.Produce(200, 40)
			stage := p.StartStage("--backoff", "10ms", "--backoff-max", "50ms")
			p.StartWorker(stage, 8)
			stage.WaitForStatus("a record with 20 tries, or no lag", func(r status.Report) bool {
				if c.statusCode == 400 {
					return r.State == status.HandlerRejecting || r.Finished == 200
				}
				return len(r.Retrying) > 0 && r.Retrying[0].Tries >= 20 || r.Finished == 200
			})
			// An error that is settled after the recovery's first successes would be attributed to its record.
			runProcessor1(t, []string{"pause", "--admin", stage.AdminAddress})
			stage.WaitForStatus("every call to be settled", func(r status.Report) bool { return r.State == status.Paused && r.InFlight == 0 })
			p.Service.SetHandler(audit.Echo)
			runProcessor1(t, []string{"resume", "--admin", stage.AdminAddress})
			if count := len(p.DrainAndCheck().DeadLetters); count > c.maxDeadLetterCount {
				t.Errorf("%d dead letters; expected at most %d", count, c.maxDeadLetterCount)
			}
		})
	}
}

func TestOnlyTheRecordThatCrashesTheServiceIsDeadLettered(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	crashesService := matchValues("value-20")
	p.Service.SetHandler(audit.SelectHandler(crashesService, audit.BlockUntil(nil), audit.Delay(20*time.Millisecond)))
	serviceProxy := startRestartableProxy(t, p.Service)
	p.Produce(100, 50)
	stage := p.StartStage()
	worker := p.StartWorker(stage, 8, "--http", "http://"+serviceProxy.address+"/worker-1", "--log-level", "debug")

	crashCount := 0
	e2e.WaitUntil(t, "a dead letter", func() bool {
		if p.Service.CountCalls(crashesService) > crashCount {
			crashCount++
			serviceProxy.stop()
			e2e.WaitUntil(t, "every call to end", func() bool { return len(worker.Logs(`"call started"`)) == len(worker.Logs(`"call ended"`)) })
			serviceProxy.start()
		}
		return stage.GetStatus().DeadLettered > 0
	})
	if crashCount > 10 {
		t.Errorf("the record was dead-lettered after %d crashes; expected at most 10", crashCount)
	}
	assertDeadLetters(t, p.DrainAndCheck(), map[string]string{"value-20": "crashed"})
}
