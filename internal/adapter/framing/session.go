package framing

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Session sends requests and receives frames on one connection or process. One goroutine at a
// time may use it, except that Send may run alongside the other methods. It owns a goroutine
// that reads the stream until Close.
type Session struct {
	stream io.ReadWriteCloser
	// closeStream unblocks the stream's reads and writes.
	closeStream func()
	closed      chan struct{}
	frames      chan frame
	readErr     error // readErr is the reason that frames was closed.
	// readCount counts the bytes read from stream, and receivedCount those of the frames
	// that Receive has returned.
	readCount     atomic.Int64
	receivedCount int64
}

type frame struct {
	size    int
	payload []byte
}

// A SplitFunc is the SplitFrame method of a Format.
type SplitFunc func(data []byte, maxBytes int) (size int, payload []byte, err error)

// NewSession starts reading stream, and closes it when reading ends. The read buffer starts
// at bufferBytes, or small if that is 0, and grows to fit a payload of maxBytes.
func NewSession(stream io.ReadWriteCloser, split SplitFunc, bufferBytes, maxBytes int) *Session {
	s := &Session{stream: stream, closed: make(chan struct{}), frames: make(chan frame, 2)} // A request has at most two replies.
	s.closeStream = sync.OnceFunc(func() { _ = stream.Close() })
	go s.readFrames(split, bufferBytes, maxBytes)
	return s
}

func (s *Session) readFrames(split SplitFunc, bufferBytes, maxBytes int) {
	defer close(s.frames)
	defer s.closeStream()
	var size int
	scanner := bufio.NewScanner(countingReader{s.stream, &s.readCount})
	scanner.Buffer(make([]byte, bufferBytes), maxBytes+MaxOverhead)
	scanner.Split(func(data []byte, _ bool) (_ int, payload []byte, err error) {
		if size, payload, err = split(data, maxBytes); size == 0 {
			payload = nil
		}
		return size, payload, err
	})
	for scanner.Scan() {
		select {
		case s.frames <- frame{size, slices.Clone(scanner.Bytes())}:
		case <-s.closed:
			return
		}
	}
	if s.readErr = cmp.Or(scanner.Err(), io.EOF); errors.Is(s.readErr, bufio.ErrTooLong) {
		s.readErr = ErrTooLong
	}
}

type countingReader struct {
	reader io.Reader
	count  *atomic.Int64
}

func (r countingReader) Read(buffer []byte) (int, error) {
	count, err := r.reader.Read(buffer)
	r.count.Add(int64(count))
	return count, err
}

// Send writes data. If ctx ends first, it closes the stream and returns ctx's error. Receive
// reports any other failure of the stream.
func (s *Session) Send(ctx context.Context, data []byte) error {
	stop := context.AfterFunc(ctx, s.closeStream)
	_, _ = s.stream.Write(data)
	if !stop() {
		return ctx.Err()
	}
	return nil
}

// Receive returns the next frame's payload, which is never nil. At the stream's end, the error is io.EOF.
func (s *Session) Receive(ctx context.Context) ([]byte, error) {
	select {
	case next, ok := <-s.frames:
		if !ok {
			return nil, s.readErr
		}
		s.receivedCount += int64(next.size)
		return next.payload, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// CountPendingBytes returns the number of bytes that have arrived after the last received frame.
func (s *Session) CountPendingBytes() int { return int(s.readCount.Load() - s.receivedCount) }

// IsIdle reports whether the stream is open, and no frame has arrived since the last received
// one. If not, the Session must be closed.
func (s *Session) IsIdle() bool {
	select {
	case <-s.frames:
		return false
	default:
		return true
	}
}

// StaysIdle is IsIdle, after waiting up to duration for a frame or the stream's end.
func (s *Session) StaysIdle(ctx context.Context, duration time.Duration) bool {
	select {
	case <-s.frames:
		return false
	case <-ctx.Done():
	case <-time.After(duration):
	}
	return true
}

// Close closes the stream, and waits for the reading goroutine. Call it once.
func (s *Session) Close() {
	close(s.closed)
	s.closeStream()
	for range s.frames {
	}
}
