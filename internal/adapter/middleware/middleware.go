// Package middleware composes the steps around a worker.Handler: decoding, mapping and encoding.
package middleware

import (
	"context"
	"fmt"
	"io"

	"github.com/weirbridge/weir/pkg/worker"
)

// A Step converts a record on its way to a handler, and the handler's reply on the way back.
// State is what Before passes to After for one record. Either function may be nil.
type Step[State any] struct {
	// Before returns the record for the inner handler. If it returns an error, that is the
	// record's outcome, and neither the inner handler nor After sees the record.
	Before func(ctx context.Context, record worker.Record) (worker.Record, State, error)
	// After returns the reply that replaces the inner handler's. record is Before's argument.
	// It is called for a record's error too, but not for ErrDryRun or a whole batch's error.
	After func(ctx context.Context, record worker.Record, state State, reply worker.Reply) worker.Reply
	// UsesExchange adds an Exchange to the context of each call that has none.
	UsesExchange bool
	// Close, if set, is called after the inner handler is closed.
	Close func()
}

// A Handler is a worker.Handler whose Close method closes the handler that it wraps.
type Handler interface {
	worker.Handler
	io.Closer
}

// Wrap returns inner with step around it. It is a worker.BatchHandler if inner is one.
func Wrap[State any](inner worker.Handler, step Step[State]) Handler {
	wrapped := &handler[State]{inner: inner, step: step}
	if batcher, ok := inner.(worker.BatchHandler); ok {
		return &batchHandler[State]{handler: wrapped, batcher: batcher}
	}
	return wrapped
}

type handler[State any] struct {
	inner worker.Handler
	step  Step[State]
}

func (h *handler[State]) Handle(ctx context.Context, record worker.Record) ([]worker.Result, error) {
	ctx = h.prepareContext(ctx)
	request, state, err := h.runBefore(ctx, record)
	if err != nil {
		return nil, err
	}
	var reply worker.Reply
	reply.Results, reply.Err = h.inner.Handle(ctx, request)
	reply = h.runAfter(ctx, record, state, reply)
	return reply.Results, reply.Err
}

func (h *handler[State]) Close() error {
	if h.step.Close != nil {
		defer h.step.Close()
	}
	if closer, ok := h.inner.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

func (h *handler[State]) prepareContext(ctx context.Context) context.Context {
	if h.step.UsesExchange && GetExchange(ctx) == nil {
		return WithExchange(ctx, &Exchange{})
	}
	return ctx
}

func (h *handler[State]) runBefore(ctx context.Context, record worker.Record) (request worker.Record, state State, err error) {
	if h.step.Before == nil {
		return record, state, nil
	}
	return h.step.Before(ctx, record)
}

func (h *handler[State]) runAfter(ctx context.Context, record worker.Record, state State, reply worker.Reply) worker.Reply {
	if h.step.After == nil || reply.Err == ErrDryRun { //nolint:errorlint // Handlers return it unwrapped.
		return reply
	}
	return h.step.After(ctx, record, state, reply)
}

type batchHandler[State any] struct {
	*handler[State]
	batcher worker.BatchHandler
}

func (h *batchHandler[State]) HandleBatch(ctx context.Context, records []worker.Record) ([]worker.Reply, error) {
	ctx = h.prepareContext(ctx)
	replies := make([]worker.Reply, len(records))
	requests, states := make([]worker.Record, 0, len(records)), make([]State, len(records))
	for i, record := range records {
		var request worker.Record
		if request, states[i], replies[i].Err = h.runBefore(ctx, record); replies[i].Err == nil {
			requests = append(requests, request)
		}
	}
	if len(requests) == 0 {
		return replies, nil
	}
	innerReplies, err := h.batcher.HandleBatch(ctx, requests)
	if err != nil {
		return nil, err
	}
	if len(innerReplies) != len(requests) {
		return nil, fmt.Errorf("the handler returned %d replies for %d records; expected one for each record", len(innerReplies), len(requests))
	}
	for i := range replies {
		if replies[i].Err == nil {
			replies[i], innerReplies = h.runAfter(ctx, records[i], states[i], innerReplies[0]), innerReplies[1:]
		}
	}
	return replies, nil
}
