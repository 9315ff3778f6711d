// Package offsetmap describes, in a commit's metadata, which records above the
// committed offset are already finished.
//
// It lists the unfinished offsets as Rice-coded gaps. The encoded size has an upper bound
// that depends only on their count and span, and that never grows when one of them
// finishes. Fits can therefore guarantee, before a record is dispatched, that every later
// commit is within the size limit. A key with many unfinished records has a Cursor instead.
package offsetmap

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"slices"
	"sort"
	"strings"
)

const (
	// MaxLength is under Kafka's default offset.metadata.max.bytes, 4,096.
	MaxLength = 4000

	// MinLength is the length that any map without unfinished offsets fits in.
	MinLength = len(prefix) + (maxOverhead*4+2)/3

	prefix       = "weir1:"
	topicIDBytes = 16
	// maxOverhead counts the bytes of the topic id, the Rice parameter and the checksum, and
	// 30 bytes that the header's varints share with the trailer's truncation and key order
	// sections.
	maxOverhead = topicIDBytes + 3*binary.MaxVarintLen64 + 1 + crc32.Size
	maxBits     = ((MaxLength-len(prefix))*3/4 - maxOverhead) * 8
)

// Decode returns these errors.
var (
	ErrUnknownFormat  = errors.New("commit metadata is not in the weir1 format")
	ErrCorrupt        = errors.New("commit metadata is corrupt")
	ErrTopicMismatch  = errors.New("commit metadata has the topic ID of an earlier topic with the same name")
	ErrOffsetMismatch = errors.New("the committed offset differs from the base offset in the commit metadata")
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A Map marks every offset below End as finished, except those in Unfinished and those that
// Cursors cover.
type Map struct {
	// Base is the offset to commit: the lowest of Unfinished and Cursors, or else End.
	Base, End  int64
	Unfinished []int64  // Unfinished is in ascending order.
	Cursors    []Cursor // Cursors is in ascending order of Offset, which is below End.
	// Scheme is 0 if Cursors select record keys, and otherwise a result of NewTenantScheme.
	Scheme uint64
	// KeyOrdered says that the finished records of each key precede its unfinished ones,
	// and that Unfinished has no offset below its key's cursor.
	KeyOrdered bool
	Truncation Truncation
}

// A Truncation describes the latest truncation of a partition's log.
type Truncation struct {
	Count  uint64 // Count is the number of truncations that the group has detected.
	Offset int64  // Offset is the first offset that was removed.
}

// Next returns the Truncation that follows t.
func (t Truncation) Next(offset int64) Truncation { return Truncation{t.Count + 1, offset} }

// At returns the map in which exactly the offsets below offset are finished.
func At(offset int64) Map { return Map{Base: offset, End: offset} }

// Truncate returns m with every offset from end on unfinished.
func (m Map) Truncate(end int64) Map {
	end = min(end, m.End)
	count, _ := slices.BinarySearch(m.Unfinished, end)
	for ; count > 0 && m.Unfinished[count-1] == end-1; count-- {
		end--
	}
	truncated := Map{Base: end, End: end, Truncation: m.Truncation}
	if count > 0 {
		truncated.Base, truncated.Unfinished = m.Unfinished[0], m.Unfinished[:count:count]
	}
	for _, cursor := range m.Cursors {
		if cursor.Offset < end {
			cursor.Count = min(cursor.Count, end-cursor.Offset)
			truncated.Base, truncated.Cursors = min(truncated.Base, cursor.Offset), append(truncated.Cursors, cursor)
			truncated.Scheme = m.Scheme
		}
	}
	truncated.KeyOrdered = m.KeyOrdered && truncated.Base < end
	return truncated
}

// ListStart returns the first offset of Unfinished, or End if there is none.
func (m Map) ListStart() int64 {
	if len(m.Unfinished) == 0 {
		return m.End
	}
	return m.Unfinished[0]
}

// A Capacity is the number of bits that a map has for its unfinished offsets.
type Capacity int64

// MaxCapacity is the capacity of MaxLength characters.
const MaxCapacity = Capacity(maxBits)

// CapacityOf returns the capacity of length characters. Up to MinLength, it has
// space for one unfinished offset with nothing finished above it, which takes no bits.
func CapacityOf(length int) Capacity {
	return Capacity(max(((length-len(prefix))*3/4-maxOverhead)*8, 1))
}

// Fits reports whether c can encode the given number of unfinished offsets within span
// offsets, and therefore any subset of them.
func (c Capacity) Fits(unfinished int, span int64) bool {
	if span <= int64(c) {
		return true
	}
	_, bits := chooseRiceParameter(int64(unfinished), span)
	return bits <= int64(c)
}

// Fits calls MaxCapacity.Fits.
func Fits(unfinished int, span int64) bool { return MaxCapacity.Fits(unfinished, span) }

// Shrink returns the longest prefix of m that fits c.
func (m Map) Shrink(c Capacity) Map {
	span := sort.Search(int(m.End-m.Base), func(span int) bool {
		end := m.Base + int64(span) + 1
		count, _ := slices.BinarySearch(m.Unfinished, end)
		cursorCount := sort.Search(len(m.Cursors), func(i int) bool { return m.Cursors[i].Offset >= end })
		return !c.SubtractCursors(cursorCount).Fits(count, max(end-m.ListStart(), 0))
	})
	return m.Truncate(m.Base + int64(span))
}

// Encode returns m as ASCII, within MaxLength if m Fits. sections are added to that length.
func (m Map) Encode(topicID [16]byte, sections ...Section) string {
	prefixMap := m.withoutCursors()
	raw := appendList(slices.Clone(topicID[:]), prefixMap.Unfinished, prefixMap.End)
	raw = AppendSections(m.appendTrailer(raw, prefixMap), sections)
	raw = binary.BigEndian.AppendUint32(raw, crc32.Checksum(raw, castagnoli))
	return prefix + base64.RawStdEncoding.EncodeToString(raw)
}

// appendList encodes the unfinished offsets below end.
func appendList(raw []byte, unfinished []int64, end int64) []byte {
	next, count := Map{End: end, Unfinished: unfinished}.ListStart(), int64(len(unfinished))
	k, _ := chooseRiceParameter(count, end-next)
	for _, n := range []int64{next, end - next, count} {
		raw = binary.AppendUvarint(raw, uint64(n))
	}
	w := riceWriter{bytes: append(raw, k), k: k}
	for _, offset := range unfinished {
		w.writeValue(offset - next)
		next = offset + 1
	}
	return w.bytes
}

// Decode parses the metadata that was stored with a committed offset. On error it returns
// At(committed), which may redeliver finished records but skips none.
func Decode(metadata string, topicID [16]byte, committed int64) (Map, error) {
	raw, err := unwrapMetadata(metadata)
	if err != nil {
		return At(committed), err
	}
	m, trailer, ok := parseList(raw[len(topicID):])
	m.parseTrailer(trailer)
	switch {
	case !ok:
		return At(committed), ErrCorrupt
	case [16]byte(raw) != topicID:
		return At(committed), ErrTopicMismatch
	case m.Base != committed:
		return At(committed), ErrOffsetMismatch
	}
	return m, nil
}

// unwrapMetadata returns the bytes that metadata's checksum covers, which start with a topic id.
func unwrapMetadata(metadata string) ([]byte, error) {
	encoded, hasPrefix := strings.CutPrefix(metadata, prefix)
	if !hasPrefix {
		return nil, ErrUnknownFormat
	}
	raw, err := base64.RawStdEncoding.DecodeString(encoded)
	if err != nil || len(raw) < topicIDBytes+crc32.Size {
		return nil, ErrCorrupt
	}
	raw, checksum := raw[:len(raw)-crc32.Size], raw[len(raw)-crc32.Size:]
	if crc32.Checksum(raw, castagnoli) != binary.BigEndian.Uint32(checksum) {
		return nil, ErrCorrupt
	}
	return raw, nil
}

// CountUnfinished counts the unfinished offsets below end, which is the partition's end offset.
func (m Map) CountUnfinished(end int64) int64 {
	count := int64(len(m.Unfinished)) + max(end-m.End, 0)
	for _, cursor := range m.Cursors {
		count += cursor.Count
	}
	return count
}

// parseList decodes the output of appendList, and returns the bytes after it.
func parseList(raw []byte) (m Map, rest []byte, ok bool) {
	var header [3]int64
	for i := range header {
		n, size := binary.Uvarint(raw)
		if size <= 0 || n > math.MaxInt64/2 {
			return Map{}, nil, false
		}
		header[i], raw = int64(n), raw[size:]
	}
	base, span, count := header[0], header[1], header[2]
	if len(raw) == 0 || count > min(span, int64(maxBits)) || !Fits(int(count), span) {
		return Map{}, nil, false
	}

	m = Map{Base: base, End: base + span}
	r := riceReader{bytes: raw[1:], k: raw[0]}
	next := base
	for range count {
		gap, ok := r.readValue()
		if !ok || gap >= m.End-next {
			return Map{}, nil, false
		}
		m.Unfinished = append(m.Unfinished, next+gap)
		next += gap + 1
	}
	return m, r.bytes[(r.bitOffset+7)/8:], span == 0 || count > 0 && m.Unfinished[0] == base
}
