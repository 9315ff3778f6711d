package test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/e2e"
	"github.com/weirbridge/weir/internal/testutil/testtool"
)

// A restartableProxy is an HTTP proxy for an audit.Service. It refuses connections while stopped.
type restartableProxy struct {
	t       *testing.T
	address string
	service *audit.Service
	server  *http.Server
}

func startRestartableProxy(t *testing.T, service *audit.Service) *restartableProxy {
	r := &restartableProxy{t: t, address: e2e.FindFreeAddress(t), service: service}
	r.start()
	t.Cleanup(r.stop)
	return r
}

func (r *restartableProxy) start() {
	// A child process of another test holds the previous listener between its fork and its exec.
	var listener net.Listener
	e2e.WaitUntil(r.t, r.address+" to be free", func() bool {
		var err error
		listener, err = net.Listen("tcp", r.address)
		return err == nil
	})
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: r.service.Address()})
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	server := &http.Server{Handler: proxy}
	r.server = server
	go func() { _ = server.Serve(listener) }() // Serve returns when stop is called.
}

func (r *restartableProxy) stop() { _ = r.server.Close() }

func TestLongOutageGetsOnlyRateLimitedProbes(t *testing.T) {
	testtool.SkipUnlessLong(t)
	t.Parallel()
	const extraProbeCount = 45 / 5 // The worker sends one probe per 5 s, from 15 s to 60 s.
	for _, c := range []struct {
		name         string
		statusCode   int
		duration     time.Duration
		maxCallCount int
	}{
		{"500", 500, 15 * time.Second, 150},
		{"503", 503, 15 * time.Second, 150},
		{"refused", 0, 15 * time.Second, 150},
		{"401", 401, time.Minute, 150 + extraProbeCount},
		{"refused", 0, time.Minute, 150 + extraProbeCount},
	} {
		t.Run(fmt.Sprint(c.name, " for ", c.duration), func(t *testing.T) {
			t.Parallel()
			testOutage(t, c.statusCode, c.name, c.duration, c.maxCallCount)
		})
	}
}

// testOutage makes the service respond with statusCode for duration, or refuse connections if
// statusCode is 0. The status reason must contain expectedReason.
func testOutage(t *testing.T, statusCode int, expectedReason string, duration time.Duration, maxCallCount int) {
	const slots = 16
	p := e2e.New(t, 4)
	p.Service.SetHandler(audit.Delay(250 * time.Millisecond))
	p.Produce(400, 100)
	serviceProxy := startRestartableProxy(t, p.Service)
	// The backoff is short enough for a record to use all its attempts during the outage.
	backoff := min(duration/15, time.Second)
	stage := p.StartStage("--attempts", "3", "--backoff", backoff.String(), "--backoff-max", (10 * backoff).String())
	worker := p.StartWorker(stage, slots, "--http", "http://"+serviceProxy.address+"/worker-1", "--log-level", "debug")
	p.WaitForCalls(2 * slots)

	if statusCode == 0 {
		serviceProxy.stop()
	} else {
		p.Service.SetHandler(audit.RespondWith(statusCode))
	}
	before := len(worker.Logs(`"call started"`))
	outageEnd := time.Now().Add(duration)
	stage.WaitForState(status.HandlerDown)
	time.Sleep(time.Until(outageEnd))
	stage.WaitForStatus("an open circuit breaker, and the reason "+expectedReason, func(r status.Report) bool {
		return r.State == status.HandlerDown && strings.Contains(r.Reason, expectedReason) && len(r.Workers) == 1 && r.Workers[0].Limit == 0
	})
	if callCount := len(worker.Logs(`"call started"`)) - before; callCount > maxCallCount {
		t.Errorf("%d calls during the outage; expected at most %d", callCount, maxCallCount)
	}

	// One successful probe must restore every slot. test/simulation bounds the time until that probe.
	var recoveryCallCount atomic.Int32
	release := make(chan struct{})
	p.Service.SetHandler(audit.SelectHandler(func(audit.Call) bool { return recoveryCallCount.Add(1) == 1 }, audit.Echo, audit.BlockUntil(release)))
	if statusCode == 0 {
		serviceProxy.start()
	}
	e2e.WaitUntil(t, "every slot to be in use", func() bool { return recoveryCallCount.Load() > slots })
	close(release)

	p.Service.SetHandler(audit.Echo)
	if history := p.DrainAndCheck(); len(history.DeadLetters) > 0 || len(history.Sink) != len(history.Source) {
		t.Errorf("%d dead letters, and %d results for %d records; expected a result for every record", len(history.DeadLetters), len(history.Sink), len(history.Source))
	}
}

func TestHungServiceGetsOnlyRateLimitedProbes(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 4)
	hangCtx, endHang := context.WithCancel(t.Context())
	defer endHang()
	// The handler ignores the request's cancellation, as a hung service does.
	p.Service.SetHandler(func(ctx context.Context, call audit.Call) audit.Reply {
		<-hangCtx.Done()
		return audit.Echo(ctx, call)
	})
	stage := p.StartStage("--attempts", "3")
	p.StartWorker(stage, 16, "--timeout", "1s")
	stage.WaitForStatus("the partitions and the worker", func(r status.Report) bool { return len(r.Partitions) == 4 && r.Credit == 16 })
	producedAt := time.Now()
	p.Produce(200, 100)
	// test/simulation bounds the number of probes over a longer time.
	p.WaitForCalls(16 + 3)
	if elapsed := p.Service.Calls()[16+2].Start.Sub(producedAt); elapsed < 2*time.Second {
		t.Errorf("the third probe started after %v; expected each probe to wait for the previous call's 1s timeout", elapsed)
	}
	endHang()
	if history := p.DrainAndCheck(); len(history.DeadLetters) > 0 {
		t.Errorf("%d dead letters; expected none", len(history.DeadLetters))
	}
}

func TestFailingServiceOfOneWorkerCausesNoDeadLetter(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 4)
	usesFailingService := func(c audit.Call) bool { return c.Worker == "worker-1" }
	p.Service.SetHandler(audit.SelectHandler(usesFailingService, audit.RespondWith(500), audit.Delay(30*time.Millisecond)))
	stage := p.StartStage("--attempts", "2")
	p.StartWorker(stage, 8)
	p.StartWorker(stage, 4)
	stage.WaitForStatus("both workers", func(r status.Report) bool { return r.Credit == 8+4 })
	p.Produce(400, 40)
	p.DrainAndCheckStrict()
	if p.Service.CountCalls(usesFailingService) < 8 {
		t.Error("the failing service got fewer than 8 calls")
	}
}

func TestRetryAfterIsHonouredAndCostsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		header   func() string
		waitTime time.Duration
	}{
		"seconds": {func() string { return "2" }, 2 * time.Second},
		"date":    {func() string { return time.Now().Add(3 * time.Second).UTC().Format(http.TimeFormat) }, 2 * time.Second},
		"invalid": {func() string { return "soon" }, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := e2e.New(t, 1)
			p.Service.SetHandler(func(ctx context.Context, call audit.Call) audit.Reply {
				if p.Service.CountCalls(nil) > 2 {
					return audit.Echo(ctx, call)
				}
				return audit.Reply{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {c.header()}}}
			})
			p.Produce(3, 1)
			p.StartWorker(p.StartStage("--attempts", "1"), 1)
			calls := p.DrainAndCheckStrict().Calls
			for i := range 2 {
				if delay := calls[i+1].Start.Sub(calls[i].Start); delay < c.waitTime {
					t.Errorf("call %d started after a delay of %v, expected at least %v", i+2, delay, c.waitTime)
				}
			}
		})
	}
}

func TestHugeRetryAfterIsCapped(t *testing.T) {
	t.Parallel()
	p := e2e.New(t, 1)
	p.Service.SetHandler(func(context.Context, audit.Call) audit.Reply {
		return audit.Reply{Status: http.StatusServiceUnavailable, Header: http.Header{"Retry-After": {"99999999999999999999"}}}
	})
	p.Produce(1, 1)
	stage := p.StartStage()
	p.StartWorker(stage, 1)
	pending := stage.WaitForStatus("a retry", func(r status.Report) bool { return len(r.Retrying) == 1 }).Retrying[0]
	if pending.RetryInSeconds < 200 || pending.RetryInSeconds > 300 || pending.Attempts != 0 {
		t.Errorf("the pending retry is %+v; expected RetryInSeconds of at most 300, and 0 attempts", pending)
	}
}
