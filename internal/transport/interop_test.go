package transport

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rsocket/rsocket-go"
	"github.com/rsocket/rsocket-go/payload"
	"github.com/rsocket/rsocket-go/rx"
	"go.uber.org/goleak"

	"github.com/weirbridge/weir/internal/testutil/testcert"
	"github.com/weirbridge/weir/internal/transport/socket"
)

func TestRSocketGoClientInteroperates(t *testing.T) {
	t.Parallel()
	stage := startServer(t, Server{Token: "secret"})
	client, err := rsocket.Connect().
		MetadataMimeType(compositeType).
		SetupPayload(payload.NewString("", bearerMetadata("secret"))).
		Fragment(128).
		Transport(rsocket.TCPClient().SetAddr(stage.listener.Addr().String()).Build()).
		Start(t.Context())
	requireNoError(t, err)
	defer client.Close()
	r, events := receiveValue(t, stage.accepted), make(eventLog, 16)

	client.RequestStream(payload.NewString("options", routeMetadata(RouteRecords)[3:])).Subscribe(t.Context(),
		rx.OnSubscribe(func(_ context.Context, s rx.Subscription) { s.Request(2) }),
		rx.OnNext(func(p payload.Payload) error {
			events <- strings.Clone(p.DataUTF8())
			return nil
		}),
		rx.OnComplete(func() { events <- "completed" }),
		rx.OnError(func(err error) { events <- err.Error() }))
	r.expectEvents(t, "subscribe options 2")
	stream, large := <-r.streams, strings.Repeat("x", fragmentSize)+"y"
	stream.Send(newEncoder(large))
	events.expectEvents(t, large)

	outcomes := strings.Repeat("in fragments ", 100)
	_, err = client.RequestResponse(payload.NewString(outcomes, routeMetadata(RouteSettle)[3:])).Block(t.Context())
	requireNoError(t, err)
	r.expectEvents(t, "settle "+outcomes)
	stream.Complete()
	events.expectEvents(t, "completed")
}

// An eagerResponder sends a payload for each credit immediately.
type eagerResponder struct {
	stream    *Stream
	openCount *atomic.Int64
}

func (f *eagerResponder) Subscribe(stream *Stream, _ []byte, n int) error {
	f.stream = stream
	f.Request(n)
	return nil
}

func (f *eagerResponder) Request(n int) {
	for range n {
		f.stream.Send(newEncoder("record"))
	}
}

func (f *eagerResponder) Settle(_ []byte, acknowledge func()) error {
	acknowledge()
	return nil
}

func (f *eagerResponder) Cancel()      {}
func (f *eagerResponder) Closed(error) { f.openCount.Add(-1) }

// A disconnectingRequester is a Requester that ends its connection in mid-stream.
type disconnectingRequester struct {
	*Client
	remainingPayloads int
	disconnect        func()
}

func (q *disconnectingRequester) Payload([]byte) error {
	q.Request(1)
	if q.remainingPayloads--; q.remainingPayloads == 0 {
		q.Settle(newEncoder("outcomes"))
		q.disconnect()
	}
	return nil
}

func (*disconnectingRequester) Completed() {}
func (*disconnectingRequester) Settled()   {}

// This test is not parallel, so that it can check for leaked goroutines while the server
// is running.
func TestConnectionChurnLeaksNoGoroutines(t *testing.T) {
	var openCount atomic.Int64
	ca := testcert.NewCA(t)
	stage := startServer(t, Server{TLS: &tls.Config{Certificates: ca.Issue(t).ToTLSCertificates()}, Accept: func(*Peer) Responder {
		openCount.Add(1)
		return &eagerResponder{openCount: &openCount}
	}})
	baseline := goleak.IgnoreCurrent()

	runConnection := func(random *rand.Rand) error {
		client, err := Dial(t.Context(), stage.listener.Addr().String(), &tls.Config{RootCAs: ca.NewCertPool(), ServerName: "127.0.0.1"}, "")
		if err != nil {
			return err
		}
		tcp := client.conn.socket.tcp.(*socket.Conn)
		disconnectFuncs := []func(){
			client.Close,
			func() { _ = tcp.CloseWrite() },
			func() { _, _ = tcp.SetLinger(0), tcp.Close() }, // This sends a TCP reset, as a killed process does.
		}
		q := &disconnectingRequester{client, 1 + random.IntN(50), disconnectFuncs[random.IntN(len(disconnectFuncs))]}
		client.Subscribe(nil, 1+random.IntN(64))
		if err := client.Run(q); q.remainingPayloads > 0 {
			return fmt.Errorf("the connection ended early: %w", err)
		}
		return nil
	}
	var workers sync.WaitGroup
	for seed := range uint64(20) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 5 {
				if err := runConnection(random); err != nil {
					t.Error(err)
				}
			}
		})
	}
	workers.Wait()

	for deadline := time.Now().Add(testTimeout); openCount.Load() != 0 || goleak.Find(baseline) != nil; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("%d Responders were not closed; %v", openCount.Load(), goleak.Find(baseline))
		}
	}
}
