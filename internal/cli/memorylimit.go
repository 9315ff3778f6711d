package cli

import (
	"os"
	"runtime/debug"
)

// SetMemoryLimit sets the runtime's soft memory limit to limit bytes, so that garbage
// collection runs more often near it. It has no effect if GOMEMLIMIT is set.
func SetMemoryLimit(limit int64) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit)
	}
}

// ComputeStageMemoryLimit returns the soft memory limit, in bytes, of a stage with this --buffer.
func ComputeStageMemoryLimit(bufferBytes int64) int64 { return bufferBytes*3/2 + 48<<20 }
