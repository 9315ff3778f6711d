package transport

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/rsocket/rsocket-go/core"
)

// A protocolError is a protocol violation by the peer. It closes the connection.
type protocolError string

func (v protocolError) Error() string { return string(v) }

// A frame is a validated RSocket frame, or a message reassembled from fragments.
type frame struct {
	streamID uint32
	kind     core.FrameType
	flags    core.FrameFlag
	// creditOrCode is the credit of a request, or the code of an error.
	creditOrCode   uint32
	metadata, data []byte
}

// errorMessage returns the first 1 KiB of an ERROR frame's data.
func (f frame) errorMessage() string { return string(f.data[:min(len(f.data), 1024)]) }

// readFrame returns the next frame's bytes, reusing buffer if it is large enough.
func readFrame(r io.Reader, limit int, buffer []byte) ([]byte, error) {
	prefix := slices.Grow(buffer[:0], 3)[:3]
	if _, err := io.ReadFull(r, prefix); err != nil {
		return nil, err
	}
	size := decodeUint24(prefix)
	if size > limit {
		return nil, protocolError(fmt.Sprintf("frame size %d exceeds the limit of %d bytes", size, limit))
	}
	raw := slices.Grow(buffer[:0], size)[:size]
	_, err := io.ReadFull(r, raw)
	return raw, err
}

var errIgnored = errors.New("unparsable frame has the IGNORE flag")

// parseFrame validates every length field in raw. It returns errIgnored for a malformed
// or unknown frame that has the IGNORE flag.
func parseFrame(raw []byte) (frame, error) {
	if len(raw) < core.FrameHeaderLen {
		return frame{}, protocolError(fmt.Sprintf("frame size %d is less than the %d-byte header", len(raw), core.FrameHeaderLen))
	}
	header := core.ParseFrameHeader(raw)
	f := frame{streamID: header.StreamID() &^ (1 << 31), kind: header.Type(), flags: header.Flag()}
	c := cursor{remaining: raw[core.FrameHeaderLen:]}

	switch f.kind {
	case core.FrameTypeRequestStream, core.FrameTypeRequestChannel:
		f.creditOrCode = c.readUint32()
		f.metadata, f.data = c.readPayload(f.flags)
	case core.FrameTypeRequestResponse, core.FrameTypeRequestFNF, core.FrameTypePayload:
		f.metadata, f.data = c.readPayload(f.flags)
	case core.FrameTypeRequestN, core.FrameTypeError:
		f.creditOrCode, f.data = c.readUint32(), c.remaining
	case core.FrameTypeKeepalive:
		c.readBytes(8) // Skip the last received position, which only resumption uses.
		f.data = c.remaining
	case core.FrameTypeSetup, core.FrameTypeCancel, core.FrameTypeLease, core.FrameTypeMetadataPush,
		core.FrameTypeResume, core.FrameTypeResumeOK:
		f.data = c.remaining
	default:
		c.truncated = true
	}

	switch {
	case !c.truncated:
		return f, nil
	case f.flags.Check(core.FlagIgnore):
		return frame{}, errIgnored
	}
	return frame{}, protocolError(fmt.Sprintf("frame of type %#02x is truncated or unsupported", uint8(f.kind)))
}

// A cursor reads fields sequentially, and sets truncated if a read exceeds the input.
type cursor struct {
	remaining []byte
	truncated bool
}

func (c *cursor) readBytes(n int) []byte {
	if n > len(c.remaining) {
		c.remaining, c.truncated = nil, true
		return nil
	}
	field := c.remaining[:n:n]
	c.remaining = c.remaining[n:]
	return field
}

func (c *cursor) readUint(size int) int {
	n := 0
	for _, b := range c.readBytes(size) {
		n = n<<8 | int(b)
	}
	return n
}

func (c *cursor) readUint32() uint32 { return uint32(c.readUint(4)) }

func (c *cursor) readPayload(flags core.FrameFlag) (metadata, data []byte) {
	if flags.Check(core.FlagMetadata) {
		metadata = c.readBytes(c.readUint(3))
	}
	return metadata, c.remaining
}

func decodeUint24(b []byte) int { return int(b[0])<<16 | int(binary.BigEndian.Uint16(b[1:])) }

// A reassembler concatenates fragments, within maxPartialMessages and MaxMessageBytes.
type reassembler struct {
	partial       map[uint32]*frame
	bufferedBytes int
}

// addFrame returns a message and true if f is unfragmented or is a final fragment.
func (j *reassembler) addFrame(f frame) (frame, bool, error) {
	first := j.partial[f.streamID]
	switch f.kind {
	case core.FrameTypeCancel, core.FrameTypeError:
		j.discardPartial(f.streamID)
		return f, true, nil
	case core.FrameTypePayload:
	case core.FrameTypeRequestResponse, core.FrameTypeRequestFNF, core.FrameTypeRequestStream, core.FrameTypeRequestChannel:
		if first != nil {
			return frame{}, false, nil // Ignore a request on a stream ID that is in use.
		}
	default:
		return f, true, nil
	}

	// In the specification, COMPLETE takes precedence over FOLLOWS on a PAYLOAD.
	follows := f.flags.Check(core.FlagFollow) && (f.kind != core.FrameTypePayload || !f.flags.Check(core.FlagComplete))
	if first == nil && !follows {
		return f, true, nil
	}
	if j.bufferedBytes += len(f.metadata) + len(f.data); j.bufferedBytes > MaxMessageBytes {
		return frame{}, false, protocolError(fmt.Sprintf("total size of buffered fragments exceeds the limit of %d bytes", MaxMessageBytes))
	}
	if first == nil {
		if len(j.partial) == maxPartialMessages {
			return frame{}, false, protocolError(fmt.Sprintf("more than %d fragmented messages are incomplete", maxPartialMessages))
		}
		if j.partial == nil {
			j.partial = map[uint32]*frame{}
		}
		partial := f
		partial.metadata, partial.data = slices.Clone(f.metadata), slices.Clone(f.data)
		j.partial[f.streamID] = &partial
		return frame{}, false, nil
	}

	first.metadata = append(first.metadata, f.metadata...)
	first.data = append(first.data, f.data...)
	first.flags |= f.flags & core.FlagComplete
	if !follows {
		j.discardPartial(f.streamID)
	}
	return *first, !follows, nil
}

func (j *reassembler) discardPartial(stream uint32) {
	if f := j.partial[stream]; f != nil {
		j.bufferedBytes -= len(f.metadata) + len(f.data)
		delete(j.partial, stream)
	}
}
