package admin_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-rod/rod/lib/input"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/testutil/testbrowser"
	"github.com/weirbridge/weir/internal/testutil/testkafka"
	"github.com/weirbridge/weir/pkg/stage"
	"github.com/weirbridge/weir/pkg/worker"
)

// A pipeline is a stage and its workers, which run in this process until the test ends.
type pipeline struct {
	t                          *testing.T
	broker                     *testkafka.Broker
	source, sink               string
	stageAddress, adminAddress string
	running                    sync.WaitGroup
}

func startPipeline(t *testing.T, config stage.Config) *pipeline {
	broker := testkafka.Start(t)
	p := &pipeline{t: t, broker: broker, source: broker.NewTopic(1), sink: broker.NewTopic(1)}
	t.Cleanup(p.running.Wait)
	addresses := make(chan [2]string, 1)
	config.Brokers, config.Topics, config.Group, config.CreateTopics = broker.Addresses, []string{p.source}, broker.NewName(), true
	config.Listen, config.Admin, config.Drain = "127.0.0.1:0", "127.0.0.1:0", time.Second
	config.OnListen = func(transport, admin net.Addr) { addresses <- [2]string{transport.String(), admin.String()} }
	p.startProcess(func(ctx context.Context) error {
		defer close(addresses)
		return stage.Run(ctx, config)
	})
	listening := <-addresses
	p.stageAddress, p.adminAddress = listening[0], listening[1]
	return p
}

func (p *pipeline) startProcess(run func(context.Context) error) {
	p.running.Go(func() {
		if err := run(p.t.Context()); err != nil {
			p.t.Error(err)
		}
	})
}

func (p *pipeline) startWorker(handler worker.HandlerFunc) {
	p.startProcess(func(ctx context.Context) error {
		return worker.Run(ctx, handler, worker.Config{Brokers: p.broker.Addresses, Stages: []string{p.stageAddress}, Sink: p.sink, Drain: time.Second})
	})
}

func TestDashboardShowsTheStallsOfARealPipeline(t *testing.T) {
	t.Parallel()
	p := startPipeline(t, stage.Config{RetryForever: true})
	broker, source, sink := p.broker, p.source, p.sink
	page := testbrowser.Open(t, "http://"+p.adminAddress)
	page.WaitForText("#state", "no-worker")

	release := make(chan struct{})
	p.startWorker(func(ctx context.Context, record worker.Record) ([]worker.Result, error) {
		switch string(record.Value) {
		case "bad":
			return nil, errors.New("account is locked")
		case "slow":
			select {
			case <-release:
			case <-ctx.Done():
			}
		}
		return []worker.Result{{Value: record.Value}}, nil
	})

	broker.Produce(source, kgo.KeyStringRecord("acct-77", "slow"))
	page.WaitForText("#state", "handler-slow")
	page.WaitForText("#reason", source+":0:0 (key acct-77)")
	page.WaitForText(".bottleneck", "1 of 1 busy")
	// The charts have one point per second, so they may omit a shorter stall.
	page.WaitForText(`#charts rect[data-state="handler-slow"]`, "handler-slow")
	close(release)

	broker.Produce(source, kgo.KeyStringRecord("acct-9", "bad"), kgo.KeyStringRecord("acct-9", "behind"))
	page.WaitForText("#state", "key-blocked")
	page.WaitForText("#reason", "account is locked")
	page.Click("#retry-table button")
	page.Click("#skip-key")
	page.Click("#skip-confirm")
	page.WaitForText("#notice", "Skipped 2 records")
	page.WaitForText("#dead-letter-table", source+":0:2")

	page.Click("#pause")
	page.WaitForText("#state", "paused")
	broker.Produce(source, kgo.KeyStringRecord("acct-9", "last"))
	page.WaitForText("#reason", "1 record waits")
	page.MustElement("#resume").MustFocus()
	page.MustWait(`() => !document.getElementById("since").textContent.includes(" 0 s")`)
	page.Keyboard.MustType(input.Enter) // The button has kept the focus through the updates.
	if got := testkafka.GetValues(broker.WaitForRecords(sink, 2)); !slices.Equal(got, []string{"slow", "last"}) {
		t.Errorf("the sink topic has the values %q; expected \"slow\" and \"last\"", got)
	}
	if got := testkafka.GetValues(broker.WaitForRecords(source+"-dlt", 2)); !slices.Equal(got, []string{"bad", "behind"}) {
		t.Errorf("the dead-letter topic has the values %q; expected \"bad\" and \"behind\"", got)
	}

	page.MustReload().MustWaitLoad()
	page.WaitForText("#stall-table", "handler-slow")
	page.WaitForText(`#charts rect[data-state="handler-slow"]`, "handler-slow")
}
