package offsetmap

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"

	"github.com/cespare/xxhash/v2"
)

const (
	// MaxCursors is the most cursors that a Map may have.
	MaxCursors = 100

	// cursorBytes is fixed, so that a commit does not grow as its cursors advance.
	cursorBytes = 8 + cursorOffsetBytes + 4
	// cursorOffsetBytes holds a cursor's distance from Map.Base.
	cursorOffsetBytes = 6
	// cursorSectionOverhead bounds the section's tag, length, scheme and list header.
	cursorSectionOverhead = 32

	// keyScheme says that cursors identify their records by HashKey of the record key.
	keyScheme = 0
	// Schemes from minTenantScheme on are results of NewTenantScheme. They take 8 bytes.
	minTenantScheme = 1 << 55
)

// A Cursor marks every record of one key or tenant, from Offset on, as unfinished.
type Cursor struct {
	Key    uint64 // Key is a result of HashKey, unless Map.Scheme is set.
	Offset int64
	// Count estimates the records below Map.End that only this cursor covers. It is for
	// reporting lag.
	Count int64
}

// HashKey returns the hash of a record key. Commits store it, so it must never change. It is
// never 0.
func HashKey(key []byte) uint64 { return xxhash.Sum64(key) | 1 }

// NewTenantScheme returns the Map.Scheme of cursors over the tenants that definition describes.
func NewTenantScheme(definition string) uint64 {
	return minTenantScheme | xxhash.Sum64String(definition)%minTenantScheme
}

// WithoutTenantCursors returns the longest prefix of m that can be read without computing
// tenants. It skips no record, but may repeat finished ones.
func (m Map) WithoutTenantCursors() Map {
	if m.Scheme == keyScheme {
		return m
	}
	return m.withoutCursors()
}

// SortCursors puts cursors in the order that Map.Cursors requires.
func SortCursors(cursors []Cursor) {
	slices.SortFunc(cursors, func(a, b Cursor) int { return cmp.Or(cmp.Compare(a.Offset, b.Offset), cmp.Compare(a.Key, b.Key)) })
}

// IsFinished reports whether m marks the record with this offset and key hash as finished.
// keyHash is 0 for a null key. A record that a tenant's cursor may cover is unfinished.
func (m Map) IsFinished(offset int64, keyHash uint64) bool {
	m = m.WithoutTenantCursors()
	_, isListed := slices.BinarySearch(m.Unfinished, offset)
	return offset < m.End && !isListed && !slices.ContainsFunc(m.Cursors, func(c Cursor) bool { return c.Key == keyHash && c.Offset <= offset })
}

// SubtractCursors returns the capacity that remains beside count cursors. If it is negative,
// nothing Fits.
func (c Capacity) SubtractCursors(count int) Capacity {
	if count == 0 {
		return c
	}
	return c - Capacity(8*(cursorSectionOverhead+count*cursorBytes))
}

// GetCursorLimit returns how many cursors c can hold, with a quarter of it left for
// unfinished offsets.
func (c Capacity) GetCursorLimit() int {
	return min(max((int(c)*3/4/8-cursorSectionOverhead)/cursorBytes, 0), MaxCursors)
}

// withoutCursors returns the longest prefix of m that needs no cursor. It is what a decoder
// that ignores the cursor section sees.
func (m Map) withoutCursors() Map {
	if len(m.Cursors) == 0 {
		return m
	}
	return m.Truncate(m.Cursors[0].Offset)
}

// encodeCursorSection returns the part of m that prefixMap lacks.
func (m Map) encodeCursorSection(prefixMap Map) []byte {
	raw := appendList(binary.AppendUvarint(nil, m.Scheme), m.Unfinished[len(prefixMap.Unfinished):], m.End)
	for _, cursor := range m.Cursors {
		raw = binary.BigEndian.AppendUint64(raw, cursor.Key)
		raw = append(raw, binary.BigEndian.AppendUint64(nil, uint64(cursor.Offset-m.Base))[8-cursorOffsetBytes:]...)
		raw = binary.BigEndian.AppendUint32(raw, uint32(min(cursor.Count, math.MaxUint32)))
	}
	return raw
}

// parseCursorSection extends m. It leaves m unchanged, which skips no record, if the section
// is invalid or has an unknown scheme.
func (m *Map) parseCursorSection(raw []byte) {
	scheme, size := binary.Uvarint(raw)
	if size <= 0 || scheme != keyScheme && scheme/minTenantScheme != 1 {
		return
	}
	suffix, table, ok := parseList(raw[size:])
	if !ok || suffix.Base < m.End || len(table) == 0 || len(table)%cursorBytes != 0 || len(table) > MaxCursors*cursorBytes {
		return
	}
	extended := *m
	extended.Scheme = scheme
	extended.End, extended.Unfinished, extended.Cursors = suffix.End, slices.Concat(m.Unfinished, suffix.Unfinished), nil
	for row := range slices.Chunk(table, cursorBytes) {
		cursor := Cursor{
			Key:    binary.BigEndian.Uint64(row),
			Offset: m.Base + int64(binary.BigEndian.Uint64(row[8:])>>(64-8*cursorOffsetBytes)),
			Count:  int64(binary.BigEndian.Uint32(row[8+cursorOffsetBytes:])),
		}
		if cursor.Offset >= extended.End || cursor.Key == 0 || slices.ContainsFunc(extended.Cursors, func(other Cursor) bool { return other.Key == cursor.Key }) {
			return
		}
		extended.Cursors = append(extended.Cursors, cursor)
	}
	SortCursors(extended.Cursors)
	if prefixMap := extended.withoutCursors(); prefixMap.Base == m.Base && prefixMap.End == m.End {
		*m = extended
	}
}
