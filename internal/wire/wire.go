// Package wire defines the protocol's limits and the codecs of its hot-path messages.
//
// Records and results have custom codecs, so that each is encoded once and decoded
// without a copy. Tests compare them with the generated code in weirpb, which
// handles all other messages.
package wire

import (
	"strings"
	"time"
)

//go:generate protoc -I ../../proto --go_out=../.. --go_opt=module=github.com/weirbridge/weir weir/v1/weir.proto

// docs/protocol.md states these limits and defaults.
const (
	// MaxRecordBytes bounds one record, and all the results of one record.
	MaxRecordBytes = 64 << 20
	MaxBatch       = 10_000
	MaxSlots       = 10_000
	MaxDepth       = 4096
	// MaxErrorBytes is the length to which an error message is truncated.
	MaxErrorBytes = 2 << 10
	MaxTimeout    = 24 * time.Hour
	// MaxRetryAfter is the maximum retry delay that a handler may request.
	MaxRetryAfter = 5 * time.Minute

	DefaultMaxBytes = 16 << 20
	DefaultTimeout  = time.Minute
)

// DeliveryNumber returns the number of the Delivery that a record's id belongs to.
func DeliveryNumber(id uint64) uint64 { return id >> 16 }

// Truncate returns a copy of the first limit bytes of s, converted to valid UTF-8 as
// protobuf strings require.
func Truncate(s string, limit int) string {
	return strings.Clone(strings.ToValidUTF8(s[:min(len(s), limit)], "?"))
}
