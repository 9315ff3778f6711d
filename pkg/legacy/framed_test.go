package legacy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func TestTCPRefusalOfALaterConnectionIsUnavailable(t *testing.T) {
	for refusal, expected := range map[string]string{
		"NO FREE SESSION\n": "unavailable: bytes arrived before any request*",
		"":                  "unavailable: * closed the connection*",
	} {
		t.Run(refusal, func(t *testing.T) {
			t.Parallel()
			var isFull atomic.Bool
			server := startTCPServer(t, nil, func(connection net.Conn) {
				if isFull.Swap(true) {
					writeText(connection, refusal)
					return
				}
				serveLines(func(line string, _ net.Conn) string {
					if line == "close" {
						_ = connection.Close()
					}
					return line + "\n"
				})(connection)
			})
			handler := server.newHandler(t, TCPConfig{Framing: "line"})
			expectMatches(t, handleRecords(t.Context(), handler, newRecords("a", "close")), "=a", "failed: * closed the connection*")
			expectMatch(t, handleRecord(t, setQuietPeriod(handler, testTimeout), newRecord("b")), expected)
		})
	}
}

func TestTCPBusyConnectionRecoversFromShiftedReplies(t *testing.T) {
	t.Parallel()
	// After the request "shift", each reply is sent at the next request, or else after 100 ms.
	server := startTCPServer(t, nil, func(connection net.Conn) {
		var delayedReply string
		for reader := bufio.NewReader(connection); ; {
			line, err := reader.ReadString('\n')
			switch {
			case err != nil && !errors.Is(err, os.ErrDeadlineExceeded):
				return
			case line == "shift\n":
				delayedReply = "WARNING\n"
			case delayedReply != "":
				time.Sleep(5 * time.Millisecond)
				line, delayedReply = delayedReply, line
			}
			writeText(connection, line)
			if delayedReply != "" {
				_ = connection.SetReadDeadline(time.Now().Add(100 * time.Millisecond))
			} else {
				_ = connection.SetReadDeadline(time.Time{})
			}
		}
	})
	handler := server.newHandler(t, TCPConfig{Framing: "line"})
	expectMatches(t, handleRecords(t.Context(), handler, newRecords("a", "shift")), "=a", "=shift")
	handler.(*framedHandler).busyToQuietRatio = 1
	const maxCallCount = 400
	for i := range maxCallCount {
		if value := strconv.Itoa(i); handleRecord(t, handler, newRecord(value)) == "="+value {
			return
		}
	}
	t.Errorf("none of %d calls returned its own reply", maxCallCount)
}

func TestTCPBytesBetweenCallsAreNotAReply(t *testing.T) {
	for _, unsolicited := range []string{"PING\n", "PI"} {
		t.Run(unsolicited, func(t *testing.T) {
			t.Parallel()
			var firstConnection atomic.Value
			server := startTCPServer(t, nil, serveLines(func(line string, connection net.Conn) string {
				firstConnection.CompareAndSwap(nil, connection)
				if line == "double" {
					writeText(connection, "ACCEPTED\n")
					time.Sleep(5 * time.Millisecond)
				}
				return line + "\n"
			}))
			slot := &framedSlot{handler: server.newHandler(t, TCPConfig{Framing: "line"}).(*framedHandler)}
			defer slot.closeSession()
			expectMatch(t, handleRecord(t, slot, newRecord("a")), "=a")
			writeText(firstConnection.Load().(net.Conn), unsolicited)
			for ctx := newTimeoutContext(t, testTimeout); slot.session.CountPendingBytes() == 0 && ctx.Err() == nil; {
				time.Sleep(time.Millisecond)
			}
			expectMatch(t, handleRecord(t, slot, newRecord("b")), "=b")
			// Only a call that waits after its reply detects the second one.
			slot.handler.quietPeriod = testTimeout
			expectMatch(t, handleRecord(t, slot, newRecord("double")), "failed: more bytes followed the reply*")
		})
	}
}

func TestTCPReplacesAConnectionThatClosedWhileIdle(t *testing.T) {
	t.Parallel()
	var lastConnection atomic.Value
	server := startTCPServer(t, nil, serveLines(func(line string, connection net.Conn) string {
		lastConnection.Store(connection)
		return line + "\n"
	}))
	slot := &framedSlot{handler: server.newHandler(t, TCPConfig{Framing: "line"}).(*framedHandler)}
	defer slot.closeSession()
	expectMatch(t, handleRecord(t, slot, newRecord("a")), "=a")
	_ = lastConnection.Load().(net.Conn).Close()
	slot.session.StaysIdle(t.Context(), testTimeout)
	expectMatch(t, handleRecord(t, slot, newRecord("b")), "=b")
}

func TestTCPQuietPeriodLeavesTimeForTheCall(t *testing.T) {
	t.Parallel()
	if duration := limitQuietPeriod(newTimeoutContext(t, defaultQuietPeriod), defaultQuietPeriod); duration > defaultQuietPeriod/4 {
		t.Errorf("the quiet period is %v; expected at most a quarter of the timeout %v", duration, defaultQuietPeriod)
	}
}

func TestTCPCancellationWhileSending(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	server := startTCPServer(t, nil, func(connection net.Conn) {
		_, _ = io.CopyN(io.Discard, connection, 1)
		cancel()
		<-t.Context().Done()
	})
	expectMatch(t, formatOutcome(server.newHandler(t, TCPConfig{Framing: "length4"}).Handle(ctx, newRecord(strings.Repeat("x", 16<<20)))), "failed: *the request was not read*")
}

func TestMLLPSkipsALateApplicationAcknowledgement(t *testing.T) {
	t.Parallel()
	server := startTCPServer(t, nil, func(connection net.Conn) {
		const acknowledgement = "\x0bMSH|^~\\&\rMSA|%s|%d\x1c\r"
		reader := bufio.NewReader(connection)
		for id := 1; ; id++ {
			if _, err := reader.ReadString('\x1c'); err != nil {
				return
			}
			if id > 1 {
				writeText(connection, fmt.Sprintf(acknowledgement, "AA", id-1))
			}
			writeText(connection, fmt.Sprintf(acknowledgement, "CA", id))
		}
	})
	const header = "MSH|^~\\&|||||||ADT|"
	expectMatches(t, handleRecords(t.Context(), server.newHandler(t, TCPConfig{Framing: "mllp"}), newRecords(header+"1", header+"2", header+"9")),
		"=*MSA|CA|1", "=*MSA|CA|2", "failed: the acknowledgement is for another control id*")
}

func TestTCPReplyIDAcceptsAReplyBeforeExtraBytes(t *testing.T) {
	t.Parallel()
	server := startTCPServer(t, nil, serveLines(func(line string, _ net.Conn) string { return line + "\nWARNING\n" }))
	expectMatches(t, handleRecords(t.Context(), server.newHandler(t, TCPConfig{Framing: "line", ReplyID: "0:1"}), newRecords("a", "b")), "=a", "=b")
}

func TestFramedProgramSeesTheEndOfStdinAtClose(t *testing.T) {
	t.Parallel()
	path := t.TempDir() + "/flushed"
	handler := newHandler(t, Program, ProgramConfig{Command: "cat; sleep 0.05; touch " + path, Mode: Stream, Framing: "length2"})
	expectMatch(t, handleRecord(t, handler, newRecord("a")), "=a")
	_ = handler.Close()
	if _, err := os.Stat(path); err != nil {
		t.Errorf("the program did not finish after Close: %v", err)
	}
}

// writeText ignores errors, since the handler may close the connection at any time.
func writeText(connection net.Conn, text string) { _, _ = io.WriteString(connection, text) }

// openSlot returns a connected slot of handler. It skips the wait for a greeting, and lengthens the
// wait after the first reply, which the test's server must end.
func openSlot(t *testing.T, handler Handler) *framedSlot {
	slot := &framedSlot{handler: setQuietPeriod(handler, 0).(*framedHandler)}
	t.Cleanup(slot.closeSession)
	if err := slot.prepareSession(t.Context(), true); err != nil {
		t.Fatal(err)
	}
	setQuietPeriod(handler, testTimeout)
	return slot
}

// setQuietPeriod sets the wait for unsolicited bytes. With testTimeout, those that the test's server
// sends arrive in time on a loaded machine.
func setQuietPeriod(handler Handler, period time.Duration) Handler {
	handler.(*framedHandler).quietPeriod = period
	return handler
}
