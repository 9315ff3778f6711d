// Package work defines the benchmark's records, and the handler that every contender calls. Each
// result contains the data needed to check and time it.
package work

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"time"
)

const binarySize = 24

// StampSize is the length of a Stamp, in hexadecimal, at the start of a value.
const StampSize = 2 * binarySize

// ErrNoStamp is returned for a value that is not one of the benchmark's.
var ErrNoStamp = errors.New("the value does not start with a stamp")

// A Stamp describes a record. Its times have microsecond precision.
type Stamp struct {
	Sequence int           // Sequence is the record's index among those of its key, from 0.
	Offset   int           // Offset is the record's offset in its source partition.
	Delay    time.Duration // Delay is the duration for which Handle sleeps.

	Start    time.Duration // Start is Handle's start time since the Unix epoch, or zero if Handle has not run.
	Duration time.Duration
}

// Encode overwrites the start of value.
func (s Stamp) Encode(value []byte) {
	var b [binarySize]byte
	binary.BigEndian.PutUint32(b[0:], uint32(s.Sequence))
	binary.BigEndian.PutUint32(b[4:], uint32(s.Offset))
	binary.BigEndian.PutUint32(b[8:], uint32(s.Delay.Microseconds()))
	binary.BigEndian.PutUint32(b[12:], uint32(s.Duration.Microseconds()))
	binary.BigEndian.PutUint64(b[16:], uint64(s.Start.Microseconds()))
	hex.Encode(value, b[:])
}

// ParseStamp returns the stamp at the start of value.
func ParseStamp(value []byte) (Stamp, error) {
	var b [binarySize]byte
	if n, _ := hex.Decode(b[:], value[:min(len(value), StampSize)]); n < binarySize {
		return Stamp{}, ErrNoStamp
	}
	return Stamp{
		Sequence: int(binary.BigEndian.Uint32(b[0:])),
		Offset:   int(binary.BigEndian.Uint32(b[4:])),
		Delay:    time.Duration(binary.BigEndian.Uint32(b[8:])) * time.Microsecond,
		Duration: time.Duration(binary.BigEndian.Uint32(b[12:])) * time.Microsecond,
		Start:    time.Duration(binary.BigEndian.Uint64(b[16:])) * time.Microsecond,
	}, nil
}

// Handle sleeps for the stamp's Delay, and writes the actual Start and Duration into value.
func Handle(value []byte) error {
	start := time.Now()
	stamp, err := ParseStamp(value)
	if err == nil {
		err = Sleep(stamp.Delay)
	}
	if err != nil {
		return err
	}
	stamp.Start, stamp.Duration = time.Duration(start.UnixNano()), time.Since(start)
	stamp.Encode(value)
	return nil
}
