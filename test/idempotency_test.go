package test

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/internal/testutil/testtool"
	"github.com/weirbridge/weir/internal/wire"
)

// An idempotentService applies each idempotency key once. The first call never
// gets a reply, and retries with its key get 409 until complete is called.
type idempotentService struct {
	mu        sync.Mutex
	keys      []string // keys holds the idempotency key of each applied side effect.
	completed bool
}

func (s *idempotentService) handle(ctx context.Context, call audit.Call) audit.Reply {
	key := call.Header.Get("Idempotency-Key")
	s.mu.Lock()
	isRetry, completed := slices.Contains(s.keys, key), s.completed
	if !isRetry {
		s.keys = append(s.keys, key)
	}
	s.mu.Unlock()
	switch {
	case completed:
	case isRetry:
		return audit.Reply{Status: http.StatusConflict}
	default:
		<-ctx.Done()
	}
	return audit.Echo(ctx, call)
}

func (s *idempotentService) complete() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.completed = true
}

func (s *idempotentService) assertOneEffect(t *testing.T) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.keys) != 1 {
		t.Errorf("the effect was applied with idempotency keys %q; expected one key", s.keys)
	}
}

func TestReplayAfterTimeoutKeepsIdempotencyKey(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	forEachSinkOwner(t, 1, func(t *testing.T, p *e2e.Pipeline) {
		service := new(idempotentService)
		p.Service.SetHandler(service.handle)
		p.Produce(1, 1)
		p.StartWorker(p.StartStage("--stuck-after", "1s", "--degraded-timeout", "1s"), 2, "--timeout", "1s")

		// The service responds with 409 indefinitely, to the record and to its first replay.
		p.Kafka.WaitForRecords(p.DeadLetterTopic, 1)
		p.Service.SetHandler(audit.SelectHandler(matchValues("value-0"), service.handle, audit.Echo))
		p.Produce(1, 0) // A second stuck record is dead-lettered only after a success.
		p.Kafka.WaitForRecords(p.Sink, 1)
		runProcessor1(t, buildDLTArgs(p, "replay"), "1 dead letter")
		p.Kafka.WaitForRecords(p.DeadLetterTopic, 2)

		service.complete()
		runProcessor1(t, buildDLTArgs(p, "replay"), "1 dead letter")
		result := p.Kafka.WaitForRecords(p.Sink, 2)[1]
		service.assertOneEffect(t)
		if key := audit.GetHeader(result, wire.IdempotencyKeyHeader); key != nil {
			t.Errorf("the result has header %s=%q; expected none", wire.IdempotencyKeyHeader, key)
		}
	})
}

func TestConflictAfterUnknownOutcomeCostsNoAttempt(t *testing.T) {
	t.Parallel()
	for _, cause := range []string{"timeout", "worker crash", "stage crash"} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			service, isTarget := new(idempotentService), matchValues("value-1")
			p.Service.SetHandler(audit.SelectHandler(isTarget, service.handle, audit.Echo))
			stage, timeout := p.StartStage("--attempts", "2"), "60s"
			if cause == "timeout" {
				timeout = "1s"
			}
			worker := p.StartWorker(stage, 2, "--timeout", timeout)
			p.Produce(1, 0)
			p.WaitForZeroLag()
			p.Produce(1, 0)
			p.WaitForCalls(2)
			switch cause {
			case "worker crash":
				worker.Kill()
				p.StartWorker(stage, 2)
			case "stage crash":
				testtool.SkipUnlessLong(t) // The group waits for the killed stage's session timeout.
				stage.Kill()
				p.RestartStage(stage)
			}

			// A failure counts as an attempt only if other records succeed.
			for range 5 {
				callCount := p.Service.CountCalls(isTarget)
				p.Produce(1, 0)
				e2e.WaitUntil(t, "two retries or a dead letter", func() bool {
					return p.Service.CountCalls(isTarget) >= callCount+2 || len(p.Kafka.ReadAll(p.DeadLetterTopic)) > 0
				})
			}
			service.complete()
			p.WaitForZeroLag()
			if deadLetters := p.Kafka.ReadAll(p.DeadLetterTopic); len(deadLetters) > 0 {
				t.Errorf("the dead letters are %q; expected none", testkafka.GetValues(deadLetters))
			}
			service.assertOneEffect(t)
		})
	}
}

func TestIdempotencyKeyHeaderOfAnotherGroupIsIgnored(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	ownKey, foreignKey := p.Group+":topic:0:7", "other-"+p.Group+":topic:0:7"
	for _, key := range []string{ownKey, foreignKey} {
		p.Kafka.Produce(p.Source, &kgo.Record{
			Key: []byte("key"), Value: []byte(key), Headers: []kgo.RecordHeader{{Key: wire.IdempotencyKeyHeader, Value: []byte(key)}},
		})
	}
	p.StartWorker(p.StartStage(), 1)
	p.WaitForZeroLag()
	for _, call := range p.Service.Calls() {
		header, actual := string(call.Value), call.Header.Get("Idempotency-Key")
		if (actual == header) != (header == ownKey) {
			t.Errorf("group %s with header %q used the unexpected idempotency key %q", p.Group, header, actual)
		}
	}
}
