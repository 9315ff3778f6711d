package sqlhandler

import (
	"context"
	"sync"
	"time"

	"github.com/weirbridge/weir/internal/adapter/database"
)

// maxUncheckedIdleTime is how long a connection may be idle and still be used without a ping.
const maxUncheckedIdleTime = time.Second

// A pool opens a connection only when none is idle, so it never has more than the
// highest number of concurrent calls.
type pool struct {
	database   *database.Database
	initialize func(context.Context, *database.Conn) error

	mu           sync.Mutex
	idleConns    []idleConn
	lastLossTime time.Time
	isClosed     bool
}

type idleConn struct {
	conn       *database.Conn
	releasedAt time.Time
}

// acquire returns a connection, which the caller must release. It pings one that the server may
// have closed, so that a restart does not fail a record for each idle connection.
func (p *pool) acquire(ctx context.Context) (*database.Conn, error) {
	p.mu.Lock()
	var idle idleConn
	if last := len(p.idleConns) - 1; last >= 0 {
		idle, p.idleConns = p.idleConns[last], p.idleConns[:last]
	}
	isRecent := idle.releasedAt.After(p.lastLossTime) && time.Since(idle.releasedAt) < maxUncheckedIdleTime
	p.mu.Unlock()
	if idle.conn != nil {
		if isRecent || idle.conn.Exec(ctx, "SELECT 1") == nil {
			return idle.conn, nil
		}
		idle.conn.Close()
	}
	conn, err := p.database.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := p.initialize(ctx, conn); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

func (p *pool) release(conn *database.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case conn.IsClosed():
		p.lastLossTime = time.Now()
	case p.isClosed:
		conn.Close()
	default:
		p.idleConns = append(p.idleConns, idleConn{conn, time.Now()})
	}
}

func (p *pool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	var closers sync.WaitGroup
	for _, idle := range p.idleConns {
		closers.Go(idle.conn.Close)
	}
	closers.Wait()
	p.idleConns, p.isClosed = nil, true
}
