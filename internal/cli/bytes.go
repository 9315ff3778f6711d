package cli

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

// Bytes is a flag that holds a size, such as 512, 10kB or 64MiB.
type Bytes int64

// UnmarshalText parses a size. kB and MB are powers of 1000, KiB and MiB of 1024.
func (b *Bytes) UnmarshalText(size []byte) error {
	n, err := humanize.ParseBytes(strings.TrimSpace(string(size)))
	// humanize ignores commas, so it would parse 1,5MiB as 15MiB.
	if err != nil || n > math.MaxInt64 || strings.Contains(string(size), ",") {
		return fmt.Errorf("%q is not a size such as 512, 10kB or 64MiB", size)
	}
	*b = Bytes(n)
	return nil
}

// String returns the size in human-readable binary units, rounded.
func (b Bytes) String() string { return humanize.IBytes(uint64(b)) }
