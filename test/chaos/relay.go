package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/rsocket/rsocket-go/core"
)

// A relay proxies one worker's connection to one stage, at the stage's current address. It can
// close or stall the connection, and it checks that deliveries never exceed credit.
type relay struct {
	*environment
	stage    *process
	listener net.Listener
	// While stall is write-locked, no data and no close is forwarded, as in a network partition.
	stall            sync.RWMutex
	cancelConnection atomic.Pointer[context.CancelFunc]
}

func (env *environment) newRelay(stage *process) (*relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	context.AfterFunc(env.ctx, func() { _ = listener.Close() })
	r := &relay{environment: env, stage: stage, listener: listener}
	env.tasks.Go(func() {
		for worker, err := listener.Accept(); err == nil; worker, err = listener.Accept() {
			env.tasks.Go(func() { r.serveConnection(worker) })
		}
	})
	return r, nil
}

func (r *relay) closeConnection() {
	if cancelConnection := r.cancelConnection.Load(); cancelConnection != nil {
		(*cancelConnection)()
	}
}

func (r *relay) waitWhileStalled() {
	r.stall.RLock()
	defer r.stall.RUnlock()
}

func (r *relay) serveConnection(worker net.Conn) {
	defer worker.Close()
	r.waitWhileStalled()
	stage, err := net.Dial("tcp", r.stage.getAddresses().Listen)
	if err != nil {
		return
	}
	defer stage.Close()
	ctx, cancelConnection := context.WithCancel(r.ctx)
	defer cancelConnection()
	r.cancelConnection.Store(&cancelConnection)

	// A worker has one stream at a time.
	var stream, credit atomic.Int64
	r.tasks.Go(func() {
		defer cancelConnection()
		r.forwardFrames(worker, stage, func(header core.FrameHeader, body []byte) {
			switch id := int64(header.StreamID()); {
			case header.Type() == core.FrameTypeRequestStream:
				credit.Store(int64(binary.BigEndian.Uint32(body)))
				stream.Store(id)
			case header.Type() == core.FrameTypeRequestN && id == stream.Load():
				credit.Add(int64(binary.BigEndian.Uint32(body)))
			}
		})
	})
	r.tasks.Go(func() {
		defer cancelConnection()
		r.forwardFrames(stage, worker, func(header core.FrameHeader, _ []byte) {
			isDelivery := header.Type() == core.FrameTypePayload && header.Flag().Check(core.FlagNext) && int64(header.StreamID()) == stream.Load()
			if isDelivery && credit.Add(-1) < 0 {
				r.reportViolation(checkCredit, "%s sent a delivery without credit", r.stage.name)
			}
		})
	})
	<-ctx.Done()
}

// forwardFrames passes each frame to inspectFrame before forwarding it.
func (r *relay) forwardFrames(from, to net.Conn, inspectFrame func(core.FrameHeader, []byte)) {
	defer r.waitWhileStalled()
	reader, writer := bufio.NewReader(from), bufio.NewWriter(to)
	for {
		const lengthPrefixSize = 3
		length, err := reader.Peek(lengthPrefixSize)
		if err != nil {
			return
		}
		frame := make([]byte, lengthPrefixSize+int(length[0])<<16+int(length[1])<<8+int(length[2]))
		if _, err := io.ReadFull(reader, frame); err != nil {
			return
		}
		inspectFrame(core.ParseFrameHeader(frame[lengthPrefixSize:]), frame[lengthPrefixSize+core.FrameHeaderLen:])
		r.waitWhileStalled()
		_, _ = writer.Write(frame) // Flush returns any write error.
		if reader.Buffered() == 0 && writer.Flush() != nil {
			return
		}
	}
}
