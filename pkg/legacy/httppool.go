package legacy

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weirbridge/weir/internal/adapter/http1"
)

// A connectionPool holds the idle HTTP/1.1 connections to one service. The worker's slot
// count bounds its size. It replaces the pool of http.Transport, which has no maximum
// age, can't close a specific connection, and resends requests without reporting it.
type connectionPool struct {
	dial   func(context.Context) (*http1.Conn, error)
	maxAge time.Duration

	mu     sync.Mutex
	idle   []*connection // idle ends with the most recently used connection.
	closed bool
}

// A connection is used by one call at a time.
type connection struct {
	*http1.Conn
	ageTimer *time.Timer
	expired  bool // expired is guarded by connectionPool.mu.
}

// takeIdle returns an open connection with no unsolicited bytes, or nil.
func (p *connectionPool) takeIdle() *connection {
	for {
		p.mu.Lock()
		lastIndex := len(p.idle) - 1
		if lastIndex < 0 {
			p.mu.Unlock()
			return nil
		}
		c := p.idle[lastIndex]
		p.idle = slices.Delete(p.idle, lastIndex, lastIndex+1)
		p.mu.Unlock()
		if c.IsIdle() {
			return c
		}
		c.discard()
	}
}

func (p *connectionPool) openConnection(ctx context.Context) (*connection, error) {
	conn, err := p.dial(ctx)
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: conn}
	// Jitter prevents connections that were opened together from expiring together.
	c.ageTimer = time.AfterFunc(p.maxAge-rand.N(p.maxAge/4+1), func() { p.expireConnection(c) })
	return c, nil
}

// releaseConnection returns c to the pool, or closes it if it is expired or not reusable.
func (p *connectionPool) releaseConnection(c *connection, reusable bool) {
	reusable = reusable && c.Finish()
	p.mu.Lock()
	if reusable = reusable && !c.expired && !p.closed; reusable {
		p.idle = append(p.idle, c)
	}
	p.mu.Unlock()
	if !reusable {
		c.discard()
	}
}

// expireConnection closes c if it is idle. Otherwise releaseConnection closes it.
func (p *connectionPool) expireConnection(c *connection) {
	p.mu.Lock()
	c.expired = true
	index := slices.Index(p.idle, c)
	if index >= 0 {
		p.idle = slices.Delete(p.idle, index, index+1)
	}
	p.mu.Unlock()
	if index >= 0 {
		c.Close()
	}
}

// Close closes the idle connections now, and the others when they are released.
func (p *connectionPool) Close() {
	p.mu.Lock()
	idle := p.idle
	p.idle, p.closed = nil, true
	p.mu.Unlock()
	for _, c := range idle {
		c.discard()
	}
}

func (c *connection) discard() {
	c.ageTimer.Stop()
	c.Close()
}
