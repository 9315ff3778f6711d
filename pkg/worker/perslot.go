package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
)

// PerSlot is for code that isn't thread-safe: it gives each running call an
// instance of its own, so there are at most Config.Concurrency of them.
//
// It calls create once now, and again whenever every instance is busy, never
// twice at once. A later error from create counts as Unavailable. If the first
// instance is a BatchHandler, all must be, and so is the returned Handler.
//
// An instance that is an io.Closer is closed when Run ends, or when its call
// returns if that is later. One that panics is closed and never used again.
func PerSlot(create func() (Handler, error)) (Handler, error) {
	first, err := create()
	if err != nil {
		return nil, err
	}
	pool := &instancePool{create: create, idle: []Handler{first}}
	if _, ok := first.(BatchHandler); ok {
		return batchInstancePool{pool}, nil
	}
	return pool, nil
}

type instancePool struct {
	createMu sync.Mutex
	create   func() (Handler, error)

	mu     sync.Mutex
	idle   []Handler // A stack, so that a low load reuses the most recently used instances.
	closed bool
}

type batchInstancePool struct{ *instancePool }

func (p *instancePool) Handle(ctx context.Context, record Record) (results []Result, err error) {
	err = p.withInstance(func(instance Handler) (err error) {
		results, err = instance.Handle(ctx, record)
		return err
	})
	return results, err
}

func (p batchInstancePool) HandleBatch(ctx context.Context, records []Record) (replies []Reply, err error) {
	err = p.withInstance(func(instance Handler) (err error) {
		replies, err = instance.(BatchHandler).HandleBatch(ctx, records)
		return err
	})
	return replies, err
}

func (p *instancePool) withInstance(call func(Handler) error) error {
	instance, err := p.getInstance()
	if err != nil {
		return Unavailable(err)
	}
	returned := false
	defer func() {
		if !returned || !p.putInstance(instance) {
			_ = closeInstance(instance) // The call's error takes precedence.
		}
	}()
	err = call(instance)
	returned = true
	return err
}

func (p *instancePool) getInstance() (Handler, error) {
	if instance, err := p.popIdleInstance(); instance != nil || err != nil {
		return instance, err
	}
	p.createMu.Lock()
	defer p.createMu.Unlock()
	instance, err := p.create()
	if err != nil {
		return nil, fmt.Errorf("creating a handler instance: %w", err)
	}
	return instance, nil
}

func (p *instancePool) popIdleInstance() (instance Handler, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errors.New("the handler is closed")
	}
	if last := len(p.idle) - 1; last >= 0 {
		instance, p.idle = p.idle[last], p.idle[:last]
	}
	return instance, nil
}

func (p *instancePool) putInstance(instance Handler) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.idle = append(p.idle, instance)
	}
	return !p.closed
}

func (p *instancePool) Close() (err error) {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.closed = nil, true
	p.mu.Unlock()
	for _, instance := range idle {
		err = errors.Join(err, closeInstance(instance))
	}
	return err
}

func closeInstance(instance Handler) error {
	if closer, ok := instance.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
