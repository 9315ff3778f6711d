package wire

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// IdempotencyKeyHeader is the record header in which a replayed dead letter
// carries the idempotency key of its earlier calls.
const IdempotencyKeyHeader = "weir-idempotency-key"

// idempotencyKeyPattern matches group:topic:partition:offset and captures the
// query-escaped group. Any producer can set IdempotencyKeyHeader, and handlers put
// the key in HTTP headers and line protocols, so no other text is accepted.
var idempotencyKeyPattern = regexp.MustCompile(`^([\w.~%+-]+):[\w.-]{1,249}:\d{1,10}:\d{1,19}$`)

// FindIdempotencyKey returns the last IdempotencyKeyHeader value that is an
// idempotency key of group, or "" if there is none.
func FindIdempotencyKey(headers []kgo.RecordHeader, group string) string {
	for _, header := range slices.Backward(headers) {
		if header.Key != IdempotencyKeyHeader {
			continue
		}
		if match := idempotencyKeyPattern.FindSubmatch(header.Value); match != nil && string(match[1]) == url.QueryEscape(group) {
			return string(header.Value)
		}
	}
	return ""
}

// DeriveIdempotencyKey returns another key for the record of the idempotency key base. It
// replaces the topic field by a hash of base and seed, so the key stays well-formed.
func DeriveIdempotencyKey(base string, seed []byte) string {
	group, remainder, _ := strings.Cut(base, ":")
	_, position, _ := strings.Cut(remainder, ":")
	hash := sha256.Sum256(append([]byte(base), seed...))
	return fmt.Sprintf("%s:r%x:%s", group, hash[:10], position)
}

// ResolveIdempotencyKey returns c.IdempotencyKey if it is set, and otherwise
// prefix followed by c.Offset.
func (c *Content) ResolveIdempotencyKey(prefix string) string {
	if c.IdempotencyKey != "" {
		return c.IdempotencyKey
	}
	return prefix + strconv.FormatInt(c.Offset, 10)
}
