package main

import (
	"context"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/audit"
	"github.com/weirbridge/weir/internal/testutil/proc"
	"github.com/weirbridge/weir/internal/tlsauth"
)

const (
	sourceTopic     = "orders"
	sinkTopic       = "results"
	deadLetterTopic = "orders-dlt"
	group           = "demo"

	// waitTimeout bounds each wait, so that a stalled demo fails with an error.
	waitTimeout = time.Minute
)

// A pipeline is the demo's processes, and the legacy service that its workers call.
type pipeline struct {
	binaryDirectory string // The directory of the executables.
	out             *console
	verbose         bool // Print a line for every record.
	abort           context.CancelCauseFunc

	service        *audit.Service
	topology       proc.Topology
	stageAddresses proc.Addresses
	children       []*child // children are in start order.
	slots          map[string]int
	watchers       sync.WaitGroup
}

type child struct {
	*proc.Process
	command      string
	exitExpected atomic.Bool // Set before the demo signals the process.
}

// A crashError reports that a process exited unexpectedly.
type crashError struct{ name string }

func (c crashError) Error() string {
	return c.name + " exited unexpectedly; its last log lines are above"
}

// startServices starts the service, the broker and the stage.
func (p *pipeline) startServices(ctx context.Context, admin string) (err error) {
	if p.service, err = audit.NewService(); err != nil {
		return err
	}
	p.slots = map[string]int{}
	partitions := "4"
	if p.verbose {
		partitions = "1" // With one partition, offsets follow the order of production.
	}
	broker, err := p.startProcess(proc.NewBrokerSpec("--partitions", partitions, "--topic", sourceTopic, "--topic", sinkTopic, "--topic", deadLetterTopic))
	if err != nil {
		return err
	}
	brokerAddresses, err := broker.WaitForAddresses(ctx)
	if err != nil {
		return err
	}
	p.topology = proc.Topology{Brokers: brokerAddresses.Listen, Source: sourceTopic, Sink: sinkTopic, Group: group}

	if listener, err := tlsauth.Listen("--admin", admin); err != nil {
		p.out.printMessage("The address %s is unavailable, so the dashboard takes a free port.", admin)
		admin = proc.EphemeralAddress
	} else if err := listener.Close(); err != nil {
		return err
	}
	stage, err := p.startProcess(p.topology.NewStageSpec("processor1", "--admin", admin, "--attempts", "4", "--drain", "6s"))
	if err != nil {
		return err
	}
	if p.stageAddresses, err = stage.WaitForAddresses(ctx); err != nil {
		return err
	}
	p.out.printHeading("Dashboard: http://%s/", p.stageAddresses.Admin)
	_, err = stage.WaitForLog(ctx, "took over partitions")
	return err
}

func (p *pipeline) startProcess(spec proc.Spec) (*child, error) {
	if p.verbose && spec.Package != proc.BrokerPackage {
		spec.Args = append(spec.Args, "--log-level", "debug")
	}
	spec.Path = filepath.Join(p.binaryDirectory, filepath.Base(spec.Package))
	spec.OnLog = func(entry proc.Entry) {
		if line := formatLogEntry(entry); line != "" {
			p.out.addLine(entry.Time, spec.Name, line)
		}
	}
	process, err := proc.Start(spec)
	if err != nil {
		return nil, err
	}
	c := &child{Process: process, command: spec.Package}
	p.children = append(p.children, c)
	p.watchers.Go(func() {
		code, _ := c.Wait(context.Background()) // It returns at the latest when close kills the child.
		if code != 0 && !c.exitExpected.Load() {
			p.abort(crashError{spec.Name})
		}
	})
	return c, nil
}

func (p *pipeline) startProducer(stdin io.Reader, args ...string) (*child, error) {
	spec := p.topology.NewProducerSpec(args...)
	spec.Stdin = stdin
	return p.startProcess(spec)
}

func (p *pipeline) startWorker(name string, slots int) (*child, error) {
	p.slots[name] = slots
	return p.startProcess(p.topology.NewWorkerSpec(name, slots, "--name", name, "--stage", p.stageAddresses.Listen, "--http", p.service.URL(name), "--drain", "6s"))
}

// stopProcesses sends SIGTERM to the processes of each command in order, and waits for them to
// exit.
func (p *pipeline) stopProcesses(ctx context.Context, commands ...string) error {
	var errs []error
	for _, command := range commands {
		for _, c := range p.children {
			if c.command != command || c.HasExited() {
				continue
			}
			c.exitExpected.Store(true)
			// An interrupted sourceproducer --count exits with 1. Ignore that: the summary is computed from
			// the topics.
			if err := c.Terminate(ctx); err != nil && !c.HasExited() {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

func (c *child) kill() {
	c.exitExpected.Store(true)
	c.Close()
}

// close kills the remaining processes, and stops the service.
func (p *pipeline) close() {
	for _, c := range slices.Backward(p.children) {
		c.kill()
	}
	p.watchers.Wait()
	if p.service != nil {
		p.service.Close()
	}
}

// pollStatus calls done with the stage's status every 200 ms, until done returns true.
func (p *pipeline) pollStatus(ctx context.Context, done func(status.Report) bool) error {
	for {
		report, err := proc.GetStatus(ctx, p.stageAddresses.Admin)
		if err != nil {
			return err
		}
		if done(report) {
			return nil
		}
		if err := proc.Sleep(ctx, 200*time.Millisecond); err != nil {
			return err
		}
	}
}
