package input

import (
	"errors"
	"io"
)

const readBufferSize = 64 << 10

var errReadCanceled = errors.New("reading the input was canceled")

// A cancelableReader is a reader whose Read returns as soon as done is closed. After an
// error, every Read returns that error, so that one Ctrl-D ends terminal input.
type cancelableReader struct {
	reader io.Reader
	done   <-chan struct{}
	buffer [readBufferSize]byte // buffer is separate from the caller's buffer, because a canceled Read may still write to it.
	err    error
}

func (r *cancelableReader) Read(p []byte) (int, error) {
	if r.err != nil {
		return 0, r.err
	}
	var n int
	result := make(chan error, 1)
	buffer := r.buffer[:min(len(p), readBufferSize)]
	go func() {
		var err error
		n, err = r.reader.Read(buffer)
		result <- err
	}()
	select {
	case r.err = <-result:
		return copy(p, buffer[:n]), r.err
	case <-r.done:
		r.err = errReadCanceled
		return 0, r.err
	}
}
