package transport

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// These tests use the literal limits of docs/protocol.md, so that they fail if a constant
// changes.

func TestLimitSetupSize(t *testing.T) {
	t.Parallel()
	stage := startServer(t, Server{})
	maxSized := setupFrame("") + rawFrame(strings.Repeat("x", 16<<10-len(setupFrame(""))))
	worker := stage.dial()
	worker.sendFrames(maxSized)
	worker.expectNoResponse()

	worker = stage.dial()
	_, err := io.WriteString(worker, prefixLength24(string(maxSized + "x"))[:3]) // The length prefix alone triggers the close.
	requireNoError(t, err)
	worker.expectClosed()
}

func TestHandshakeTimeoutClosesWithoutResponse(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		worker, start := startServerOn(t, Server{Token: "secret"}, newPipeListener()).dial(), time.Now()
		for _, b := range []byte(prefixLength24(string(setupFrame(bearerMetadata("secret")))))[:4] { // Partial input does not extend the deadline.
			time.Sleep(time.Second)
			_, err := worker.Write([]byte{b})
			requireNoError(t, err)
		}
		sent, err := io.ReadAll(worker)
		if err != nil || len(sent) > 0 || time.Since(start) != 5*time.Second {
			t.Errorf("read %q and %v after %v; expected EOF and no data after 5s", sent, err, time.Since(start))
		}
	})
}

func TestLimitPendingHandshakes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		listener := newPipeListener()
		stage := startServerOn(t, Server{}, listener)
		worker, _ := stage.connect()
		first := stage.dial()
		for range 256 {
			stage.dial()
		}
		synctest.Wait()
		if backlogLength := len(listener.backlog); backlogLength != 1 {
			t.Fatalf("%d of 257 unauthenticated connections are in the backlog; expected 1", backlogLength)
		}
		worker.expectNoResponse()

		requireNoError(t, first.Close())
		synctest.Wait()
		if len(listener.backlog) > 0 {
			t.Fatal("an unauthenticated connection closed, but the next was not accepted")
		}
	})
}

func TestLimitConnections(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		stage := startServerOn(t, Server{}, newPipeListener())
		first, _ := stage.connect()
		for range 1023 {
			stage.connect()
		}
		excessConn := stage.dial()
		excessConn.sendFrames(setupFrame(""))
		excessConn.expectError(0, codeConnectionError)

		requireNoError(t, first.Close())
		synctest.Wait()
		stage.connect()
	})
}

func TestLimitStreams(t *testing.T) {
	t.Parallel()
	worker, r, _ := startServer(t, Server{}).connectAndSubscribe()
	worker.sendFrames(subscribeFrame(3, 1, "second"), buildFrame(1, typeRequestN, 0, encodeUint32(1)))
	worker.expectError(3, codeInvalid)
	r.expectEvents(t, "request 1")
}

func TestLimitPartialMessages(t *testing.T) {
	t.Parallel()
	worker, _ := startServer(t, Server{}).connect()
	for i := range uint32(16) {
		worker.sendFrames(settleFrame(2*i+1, flagFollows, ""))
	}
	worker.expectNoResponse()
	worker.sendFrames(settleFrame(33, flagFollows, ""))
	worker.expectError(0, codeConnectionError)
}

func TestLimitMessageSize(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) { // Fake time does not advance while 80 MiB are copied.
		worker, _ := startServerOn(t, Server{}, newPipeListener()).connect()
		// MaxMessageBytes applies to the total size of all incomplete messages, including
		// metadata.
		const lengthField = 3
		framed := []byte(prefixLength24(string(settleFrame(0, flagFollows, strings.Repeat("x", 8<<20-len(routeMetadata(RouteSettle))+lengthField)))))
		for i := range uint32(10) {
			copy(framed[lengthField:], encodeUint32(2*i+1))
			_, err := worker.Write(framed)
			requireNoError(t, err)
		}
		worker.expectNoResponse()
		worker.sendFrames(buildFrame(1, typePayload, flagNext, "x"))
		worker.expectError(0, codeConnectionError)
	})
}

func TestLimitQueuedResponses(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		worker, r := startServerOn(t, Server{}, newPipeListener()).connect()
		worker.sendFrames(settleFrame(1, 0, "")) // net.Pipe is unbuffered, so this response blocks the write goroutine.
		synctest.Wait()
		for i := range uint32(4096) {
			worker.sendFrames(settleFrame(2*i+3, 0, ""))
		}
		synctest.Wait()
		if len(r.closed) > 0 {
			t.Fatalf("the connection closed before the limit was exceeded: %v", <-r.closed)
		}
		worker.sendFrames(settleFrame(1, 0, ""))
		if cause := receiveValue(t, r.closed); !strings.Contains(cause.Error(), "without reading the responses") {
			t.Errorf("the close cause is %v; expected an error about unread responses", cause)
		}
	})
}

func TestLimitKeepaliveData(t *testing.T) {
	t.Parallel()
	worker, _ := startServer(t, Server{}).connect()
	maxSized := strings.Repeat("x", 16<<10)
	worker.sendFrames(keepaliveFrame(0, flagRespond, maxSized), keepaliveFrame(0, flagRespond, maxSized+"x"))
	worker.expectFrames(keepaliveFrame(0, 0, maxSized), keepaliveFrame(0, 0, ""))
}

// echoKeepalivesUntil echoes each keepalive after delay, until deadline, and then only
// reads. When the peer closes the connection, it returns the times at which the last
// echoed keepalive was received and echoed.
func (e rawConn) echoKeepalivesUntil(deadline time.Time, delay time.Duration) (sentAt, echoedAt time.Time) {
	e.t.Helper()
	requireNoError(e.t, e.SetDeadline(deadline.Add(testTimeout)))
	for {
		f, err := e.readFrame()
		if errors.Is(err, io.EOF) {
			return sentAt, echoedAt
		}
		requireNoError(e.t, err)
		if f.kind() == typeKeepalive && f.flags() == flagRespond && time.Now().Before(deadline) {
			sentAt, echoedAt = time.Now(), time.Now().Add(delay)
			time.AfterFunc(delay, func() { _ = e.writeFrames(buildFrame(0, typeKeepalive, 0, f.body())) })
		}
	}
}

func TestServerClosesAfterIdleTimeout(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		worker, r, _ := startServerOn(t, Server{}, newPipeListener()).connectAndSubscribe()
		deadline := time.Now().Add(time.Minute)
		_, echoedAt := worker.echoKeepalivesUntil(deadline, 0)
		if deadline.Sub(echoedAt) > time.Second || time.Since(echoedAt) != 10*time.Second {
			t.Errorf("closed %v after the last keepalive response, which was %v before the deadline; expected 10s", time.Since(echoedAt), deadline.Sub(echoedAt))
		}
		if cause := receiveValue(t, r.closed); cause.Error() != "the worker did not respond for 10s" {
			t.Errorf("the close cause is %v; expected the 10s idle timeout", cause)
		}
	})
}

// Until its lease expires, a worker that has not closed the connection may still be
// writing.
func TestPeerCloseWaitsForLeaseExpiry(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		worker, r, _ := startServerOn(t, Server{}, newPipeListener()).connectAndSubscribe()
		start := time.Now()
		r.peer.Close("test reason")
		worker.expectFrames(errorFrame(0, codeConnectionError, "test reason"))
		worker.sendFrames(keepaliveFrame(0, flagRespond, "renew my lease"))
		worker.expectClosed()
		if cause := receiveValue(t, r.closed); cause.Error() != "test reason" || time.Since(start) != 9*time.Second {
			t.Errorf("the connection closed with cause %v after %v; expected \"test reason\" after 9s", cause, time.Since(start))
		}
	})
}
