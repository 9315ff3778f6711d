package scheduler

import (
	"runtime"

	"github.com/weirbridge/weir/internal/warm"
)

// An entryPool holds finished entries and their body buffers for reuse. This avoids most
// allocation in steady state, so the garbage collector rarely scans the buffer.
type entryPool struct {
	entries     []*entry
	pooledBytes int64
}

// prefetchEntries loads the next n entries into the CPU cache.
func (s *entryPool) prefetchEntries(n int) {
	next := s.entries[max(len(s.entries)-n, 0):]
	warmEntries(next)
	for _, e := range next {
		warm.Bytes(e.Body)
	}
}

// warmEntries loads entries into the CPU cache by reading a field at each end of the
// struct.
func warmEntries(entries []*entry) {
	var sum int64
	for _, e := range entries {
		sum += e.Offset + int64(e.state)
	}
	runtime.KeepAlive(sum)
}

// getEntry returns a zeroed entry with a copy of record.
func (s *entryPool) getEntry(record *Record) *entry {
	var e *entry
	if last := len(s.entries) - 1; last < 0 {
		e = new(entry)
	} else {
		e, s.entries[last], s.entries = s.entries[last], nil, s.entries[:last]
		s.pooledBytes -= e.capacity()
	}
	e.Offset, e.Key, e.tenant, e.Body = record.Offset, record.Key, record.Tenant, copyIntoBuffer(e.Body, record.Body)
	return e
}

// putEntry returns e to the pool, unless pooledBytes would exceed limit.
func (s *entryPool) putEntry(e *entry, limit int64) {
	if s.pooledBytes+e.capacity() <= limit {
		s.pooledBytes += e.capacity()
		*e = entry{Body: e.Body}
		s.entries = append(s.entries, e)
	}
}

func (e *entry) capacity() int64 { return int64(cap(e.Body)) + entryOverhead }

// copyIntoBuffer copies source into buffer. It allocates if buffer is too small, or so
// large that entry.size would understate the memory in use.
func copyIntoBuffer(buffer, source []byte) []byte {
	if cap(buffer) < len(source) || cap(buffer) > len(source)+len(source)/4+32 {
		buffer = nil
	}
	return append(buffer[:0], source...)
}
