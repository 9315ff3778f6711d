package sink

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weirbridge/weir/internal/warm"
)

// fenceCheckInterval is how often a blocked write checks its fence.
const fenceCheckInterval = 100 * time.Millisecond

const maxClientRetries = 8

// A producer is one Kafka client whose writes are fenced.
//
// The fence is checked in fencedConn.Write, immediately before the system call. With an
// earlier check, a process suspended after it could resume and write stale results after
// its successor's. Once the fence has refused one write, it refuses all later ones.
type producer struct {
	client        *kgo.Client
	constraints   *constraints
	inTransaction bool
	allowed       atomic.Pointer[func() bool] // allowed is the current batch's fence, and is nil between batches.
	fenced        atomic.Bool
	// dialError is stored because the client retries dials indefinitely without reporting
	// them.
	dialError atomic.Pointer[error]
	// hasResponse is whether a broker has sent any bytes during the current write or commit.
	hasResponse atomic.Bool

	transactionTimeout   time.Duration
	transactionStartedAt time.Time
	// addGroupResult receives the result of the open transaction's AddOffsetsToTxn request.
	addGroupResult chan error
}

type fencedConn struct {
	net.Conn
	producer *producer
}

func (c fencedConn) Write(b []byte) (int, error) {
	if !c.producer.mayWrite() {
		return 0, ErrFenced
	}
	return c.Conn.Write(b)
}

func (c fencedConn) Read(b []byte) (int, error) {
	n, err := c.Conn.Read(b)
	if n > 0 {
		c.producer.hasResponse.Store(true)
	}
	return n, err
}

// discardOnClose makes the kernel drop conn's unsent bytes when it is closed or the
// process is killed. Otherwise they could reach the broker after a successor's writes.
func discardOnClose(conn net.Conn) {
	if tlsConn, ok := conn.(*tls.Conn); ok {
		conn = tlsConn.NetConn()
	}
	if tcp, ok := conn.(interface{ SetLinger(seconds int) error }); ok {
		_ = tcp.SetLinger(0) // SetLinger fails only on a connection that is already closed.
	}
}

func (p *producer) mayWrite() bool {
	if allowed := p.allowed.Load(); allowed != nil && !(*allowed)() {
		p.fenced.Store(true)
	}
	return !p.fenced.Load()
}

func (p *producer) close() {
	p.fenced.Store(true)
	p.client.Close()
}

func (w *Writer) getProducer() (*producer, error) {
	current, timeout := w.constraints.Load(), w.GetTransactionTimeout()
	if w.producer != nil && w.producer.constraints == current && w.producer.transactionTimeout == timeout {
		return w.producer, nil
	}
	w.Close() // A client cannot change its batch limits or its transaction timeout.

	p := &producer{constraints: current, transactionTimeout: timeout}
	options := []kgo.Opt{
		kgo.RequiredAcks(kgo.AllISRAcks()),
		kgo.ManualFlushing(),
		// Without a limit, a lasting retriable error such as NOT_ENOUGH_REPLICAS is never
		// reported. The client ignores the limit for a batch that may have been written.
		kgo.RecordRetries(maxClientRetries),
		kgo.MaxBufferedRecords(math.MaxInt32), // Callers bound the batch size.
		kgo.ProducerBatchMaxBytesFn(func(topic string) int32 { return int32(max((*current)[topic].maxMessageBytes, minLimit)) }),
		kgo.Dialer(func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := w.cluster.Dial(ctx, network, address)
			if err != nil {
				p.dialError.Store(&err)
				return nil, err
			}
			discardOnClose(conn)
			return fencedConn{conn, p}, nil
		}),
	}
	if w.transactionalID != "" {
		options = append(options, buildTransactionOptions(w.transactionalID, timeout)...)
	}
	var err error
	if p.client, err = w.cluster.NewClient(options...); err != nil {
		return nil, err
	}
	w.producer = p
	return p, nil
}

// produce returns the records that Kafka refused. With an error, any record may or may not
// have been written, and the producer must be closed.
func (w *Writer) produce(ctx context.Context, records []*kgo.Record, allowed func() bool) (map[*kgo.Record]error, error) {
	p, err := w.getProducer()
	if err != nil {
		return nil, err
	}
	p.allowed.Store(&allowed)
	p.dialError.Store(nil)
	p.hasResponse.Store(false)
	if w.transactionalID != "" && !p.inTransaction {
		if err := w.beginTransaction(ctx, p); err != nil {
			return nil, err
		}
		p.inTransaction = true
	}

	var promises sync.WaitGroup
	var mu sync.Mutex
	failures := map[*kgo.Record]error{}
	promise := func(r *kgo.Record, err error) {
		if err != nil {
			mu.Lock()
			failures[r] = err
			mu.Unlock()
		}
		promises.Done()
	}
	promises.Add(len(records))
	now := time.Now()
	for chunk := range slices.Chunk(records, warm.ChunkSize) {
		for _, r := range chunk {
			warm.Bytes(r.Key)
		}
		for _, r := range chunk {
			r.Timestamp = now
			p.client.Produce(context.Background(), r, promise)
		}
	}

	for waited := time.Duration(0); ; waited += fenceCheckInterval {
		flushCtx, cancel := context.WithTimeout(ctx, fenceCheckInterval)
		err := p.client.Flush(flushCtx)
		cancel()
		if err == nil {
			break
		}
		if !p.mayWrite() || ctx.Err() != nil {
			p.close()
			promises.Wait() // The records may be produced again only after the client has called all of their promises.
			return nil, errors.Join(ErrFenced, ctx.Err())
		}
		if dialError := p.dialError.Load(); dialError != nil && waited >= time.Second {
			w.ReportError(*dialError)
		}
	}
	promises.Wait()
	if p.fenced.Load() {
		return nil, ErrFenced
	}
	if len(failures) == 0 {
		p.allowed.Store(nil)
	}
	return failures, nil
}
