package transport

import (
	"context"
	"errors"
	"math"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// A testWorker is a running Client, and its Requester.
type testWorker struct {
	*Client
	eventLog
	runResult chan error
}

func (w *testWorker) Completed() { w.eventLog <- "completed" }
func (w *testWorker) Settled()   { w.eventLog <- "settled" }

func (w *testWorker) Payload(data []byte) error {
	if string(data) == "bad" {
		return errInvalidRequest
	}
	w.eventLog <- "payload " + string(data)
	return nil
}

func startClient(t *testing.T, client *Client) *testWorker {
	w := &testWorker{client, make(eventLog, 16), make(chan error, 1)}
	go func() {
		defer close(w.runResult)
		w.runResult <- client.Run(w)
	}()
	t.Cleanup(func() {
		_ = client.conn.socket.Close()
		for range w.runResult {
		}
	})
	return w
}

// dialAndSubscribe returns a worker whose stream 1 has 2 credits, and the stage's side.
func dialAndSubscribe(t *testing.T) (*testWorker, rawConn) {
	listener := listenLoopback(t)
	client, err := Dial(t.Context(), listener.Addr().String(), nil, "secret")
	requireNoError(t, err)
	conn, err := listener.Accept()
	requireNoError(t, err)
	worker, stage := startClient(t, client), newRawConn(t, conn)

	worker.Subscribe([]byte("options"), 2)
	if first, err := stage.readFrame(); err != nil || first[:10] != setupFrame("")[:10] || !strings.HasSuffix(string(first), prefixLength24(bearerMetadata("secret"))) {
		t.Fatalf("the first frame is %q (%v); expected SETUP with the token", first, err)
	}
	stage.expectFrames(subscribeFrame(1, 2, "options"))
	return worker, stage
}

func TestClientStreamLifecycle(t *testing.T) {
	t.Parallel()
	worker, stage := dialAndSubscribe(t)
	worker.Request(1)
	worker.Settle(newEncoder("outcomes"))
	stage.expectFrames(buildFrame(1, typeRequestN, 0, encodeUint32(1)), settleFrame(3, 0, "outcomes"))
	stage.sendFrames(
		buildFrame(1, typePayload, flagNext|flagFollows, "one "), buildFrame(1, typePayload, flagNext|flagFollows, "credit for "),
		buildFrame(3, typePayload, flagNext, ""), // A response is complete, even without the flag.
		buildFrame(1, typePayload, flagNext, "all three"),
		buildFrame(1, typePayload, flagNext|flagComplete|flagFollows, "last"),
	)
	worker.expectEvents(t, "settled", "payload one credit for all three", "payload last", "completed")

	worker.Request(1) // Request sends nothing, because the stream is complete.
	worker.Close()
	stage.expectError(0, codeConnectionClose)
}

func TestClientSendsFragments(t *testing.T) {
	t.Parallel()
	worker, stage := dialAndSubscribe(t)
	full := strings.Repeat("x", fragmentSize)
	worker.Settle(newEncoder(full + "y"))
	stage.expectFrames(settleFrame(3, flagFollows, full), buildFrame(3, typePayload, flagNext, "y"))
}

func TestClientStreamIDWraparoundSkipsIDsInUse(t *testing.T) {
	t.Parallel()
	worker, stage := dialAndSubscribe(t)
	worker.mu.Lock()
	worker.lastStreamID = math.MaxInt32 - 2
	worker.mu.Unlock()
	for _, id := range []uint32{math.MaxInt32, 3, 5} {
		worker.Settle(newEncoder(""))
		stage.expectFrames(settleFrame(id, 0, ""))
		stage.sendFrames(settledFrame(id))
		worker.expectEvents(t, "settled")
	}
}

func TestClientIgnoresUnexpectedFrames(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]rawFrame{
		"CANCEL":                       buildFrame(1, typeCancel, 0, ""),
		"REQUEST_N":                    buildFrame(1, typeRequestN, 0, encodeUint32(1)),
		"ERROR on an unknown stream":   errorFrame(9, codeRejected, "no"),
		"PAYLOAD on an unknown stream": buildFrame(9, typePayload, flagNext|flagComplete, "data"),
		"PAYLOAD on stream 0":          buildFrame(0, typePayload, flagNext|flagComplete, "data"),
		"SETUP":                        setupFrame(""),
		"LEASE":                        buildFrame(0, typeLease, 0, encodeUint32(1000)+encodeUint32(1)),
		"METADATA_PUSH":                buildFrame(0, typeMetadataPush, flagMetadata, "news"),
		"a late REJECTED_SETUP":        errorFrame(0, codeRejectedSetup, "no"),
		"an extension with IGNORE":     buildFrame(0, typeExt, flagIgnore, encodeUint32(1)),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			worker, stage := dialAndSubscribe(t)
			stage.sendFrames(buildFrame(1, typePayload, flagNext, "before"), f, buildFrame(1, typePayload, flagNext, "after"))
			stage.expectNoResponse()
			worker.expectEvents(t, "payload before", "payload after")
		})
	}
}

func TestClientRejectsRequests(t *testing.T) {
	t.Parallel()
	_, stage := dialAndSubscribe(t)
	stage.sendFrames(settleFrame(2, 0, ""), subscribeFrame(4, 1, ""), buildFrame(6, typeRequestChannel, 0, encodeUint32(1)))
	for _, id := range []uint32{2, 4, 6} {
		stage.expectError(id, codeRejected)
	}
}

func TestClientRunReturnsCloseCause(t *testing.T) {
	t.Parallel()
	record := buildFrame(1, typePayload, flagNext, "record")
	for name, c := range map[string]struct {
		frames     []rawFrame
		expected   string
		isRejected bool
	}{
		"SETUP rejected":        {[]rawFrame{errorFrame(0, codeRejectedSetup, "wrong token")}, "wrong token", true},
		"Subscribe rejected":    {[]rawFrame{errorFrame(1, codeRejected, "no sink")}, "no sink", true},
		"the stage stops":       {[]rawFrame{errorFrame(0, codeConnectionError, "stopping")}, "stopping", false},
		"ERROR on the stream":   {[]rawFrame{record, errorFrame(1, codeApplicationError, "oops")}, "oops", false},
		"credit exceeded":       {[]rawFrame{record, record, record}, "than the granted credit", false},
		"a malformed payload":   {[]rawFrame{buildFrame(1, typePayload, flagNext, "bad")}, errInvalidRequest.Error(), false},
		"a bad metadata length": {[]rawFrame{buildFrame(1, typePayload, flagNext|flagMetadata, "\xff\xff\xff")}, "truncated", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			worker, stage := dialAndSubscribe(t)
			stage.sendFrames(c.frames...)
			err := receiveValue(t, worker.runResult)
			if !strings.Contains(err.Error(), c.expected) || errors.As(err, new(*RejectedError)) != c.isRejected || worker.HasLease() {
				t.Errorf("Run returned %T %q, HasLease: %t; expected %q, RejectedError: %t", err, err, worker.HasLease(), c.expected, c.isRejected)
			}
		})
	}
}

// runWithFakeClock runs test in a synctest bubble, with a Client on a net.Pipe.
func runWithFakeClock(t *testing.T, test func(t *testing.T, worker *testWorker, stage rawConn)) {
	synctest.Test(t, func(t *testing.T) {
		clientSide, serverSide := net.Pipe()
		dial := func(context.Context, string, string) (net.Conn, error) { return clientSide, nil }
		client, err := DialWith(t.Context(), dial, "pipe", nil, "")
		requireNoError(t, err)
		test(t, startClient(t, client), newRawConn(t, serverSide))
	})
}

// For any response delay, the lease expires before the stage's IdleTimeout of 10 s.
func TestLeaseCountsFromWhenTheKeepaliveWasSent(t *testing.T) {
	t.Parallel()
	for _, delay := range []time.Duration{0, 3 * time.Second} {
		runWithFakeClock(t, func(t *testing.T, worker *testWorker, stage rawConn) {
			deadline := time.Now().Add(time.Minute)
			sentAt, _ := stage.echoKeepalivesUntil(deadline, delay)
			if deadline.Sub(sentAt) > time.Second || time.Since(sentAt) != 8*time.Second {
				t.Errorf("with a response delay of %v, the client closed %v after its last echoed keepalive; expected 8s", delay, time.Since(sentAt))
			}
			if err := receiveValue(t, worker.runResult); !errors.Is(err, ErrLeaseExpired) || worker.HasLease() {
				t.Errorf("Run returned %v, and HasLease is %t; expected ErrLeaseExpired and false", err, worker.HasLease())
			}
		})
	}
}

// Other frames may have been buffered in the network, so they do not prove that the stage
// still receives the worker's keepalives.
func TestLeaseIsNotRenewedByOtherFrames(t *testing.T) {
	t.Parallel()
	runWithFakeClock(t, func(t *testing.T, worker *testWorker, stage rawConn) {
		start := time.Now()
		for second := range 8 {
			time.AfterFunc(time.Duration(second)*time.Second, func() {
				_ = stage.writeFrames(keepaliveFrame(0, flagRespond, encodeUint32(1<<20)+encodeUint32(0)), settledFrame(9))
			})
		}
		stage.echoKeepalivesUntil(start, 0)
		if err := receiveValue(t, worker.runResult); !errors.Is(err, ErrLeaseExpired) || time.Since(start) != 8*time.Second {
			t.Errorf("Run returned %v after %v; expected ErrLeaseExpired after 8s", err, time.Since(start))
		}
	})
}

func TestWaitForFreshLeaseFailsWithoutKeepaliveResponses(t *testing.T) {
	t.Parallel()
	runWithFakeClock(t, func(t *testing.T, worker *testWorker, stage rawConn) {
		start, results := time.Now(), make(chan bool, 2)
		for _, at := range []time.Duration{1500 * time.Millisecond, 4 * time.Second} {
			time.AfterFunc(at, func() { results <- worker.WaitForFreshLease() })
		}
		stage.echoKeepalivesUntil(start.Add(2*time.Second), 0)
		if isFreshWithKeepalives, isFreshAfterIdle := <-results, <-results; !isFreshWithKeepalives || isFreshAfterIdle {
			t.Errorf("WaitForFreshLease = %t with keepalive responses and %t after 2s without; expected true, false", isFreshWithKeepalives, isFreshAfterIdle)
		}
	})
}
