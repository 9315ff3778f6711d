package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weirbridge/weir/internal/status"
	"github.com/weirbridge/weir/internal/testutil/proc"
)

// processTimeout is much longer than a process's start-up, or its drain plus the final commit.
const processTimeout = 45 * time.Second

// A process is a restartable command. start and stop must not be called concurrently.
type process struct {
	*environment
	name    string
	spec    proc.Spec
	current atomic.Pointer[processInstance]
}

type processInstance struct {
	*proc.Process
	addresses    atomic.Pointer[proc.Addresses] // addresses is nil until the process listens.
	exitExpected atomic.Bool                    // exitExpected is set before stop sends a signal.
}

func (env *environment) newProcess(spec proc.Spec) *process {
	return &process{environment: env, name: spec.Name, spec: spec}
}

// start returns once the process listens.
func (p *process) start(moreArgs ...string) {
	log, err := os.OpenFile(filepath.Join(p.directory, p.name+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		p.cancel(err)
		return
	}
	child, spec := new(processInstance), p.spec
	spec.Args = slices.Concat(spec.Args, moreArgs)
	spec.OnLog = func(entry proc.Entry) { _, _ = fmt.Fprintln(log, entry.Line) }
	child.Process, err = p.builder.Start(spec)
	if err != nil {
		p.cancel(err)
		_ = log.Close()
		return
	}
	p.current.Store(child)
	p.tasks.Go(func() {
		defer log.Close()
		defer child.Close()
		// A stage that is stopped while Kafka is unavailable correctly exits with 1. A panic exits with 2.
		if code, _ := child.Wait(p.ctx); !child.exitExpected.Load() || code > 1 {
			p.reportViolation(checkExits, "%s exited with status %d", p.name, code)
		} else if child.HasDataRace() {
			p.reportViolation(checkExits, "%s has a data race", p.name)
		}
	})
	ctx, cancel := context.WithTimeout(p.ctx, processTimeout)
	defer cancel()
	addresses, err := child.WaitForAddresses(ctx)
	child.addresses.Store(&addresses)
	p.cancelOnError(err)
}

// getAddresses returns empty addresses while the process is not listening.
func (p *process) getAddresses() proc.Addresses {
	if child := p.current.Load(); child != nil && !child.HasExited() {
		if addresses := child.addresses.Load(); addresses != nil {
			return *addresses
		}
	}
	return proc.Addresses{}
}

func (p *process) sendSignal(signal syscall.Signal) {
	if child := p.current.Load(); child != nil {
		child.Signal(signal)
	}
}

func (p *process) stop(signal syscall.Signal) {
	if p.ctx.Err() != nil {
		return
	}
	child := p.current.Load()
	child.exitExpected.Store(true)
	child.Signal(signal)
	select {
	case <-child.Done():
	case <-time.After(processTimeout):
		p.reportViolation(checkExits, "%s is still running %v after signal %d", p.name, processTimeout, signal)
	}
}

func (p *process) fetchAdminPath(path string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(p.ctx, processTimeout)
	defer cancel()
	return proc.Get(ctx, p.getAddresses().Admin, path)
}

// saveStatus writes a stage's /status next to its log, and returns the state and reason.
func (p *process) saveStatus() string {
	var report status.Report
	body, err := p.fetchAdminPath("/status")
	if err == nil {
		err = errors.Join(json.Unmarshal(body, &report), os.WriteFile(filepath.Join(p.directory, p.name+".status.json"), body, 0o600))
	}
	if err != nil {
		return "status unavailable: " + err.Error()
	}
	return fmt.Sprintf("%s (%s)", report.State, report.Reason)
}
