package offsetmap

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

var mapWithCursors = Map{
	Base: 990, End: 1200, Unfinished: []int64{990, 1001, 1007, 1150}, KeyOrdered: true, Truncation: Truncation{Count: 1, Offset: 700},
	Cursors: []Cursor{{Key: HashKey([]byte("customer-1")), Offset: 1000, Count: 120}, {Key: HashKey(nil), Offset: 1100, Count: 3}},
}

// Commits store both this layout and HashKey's results.
const storedCursorMetadata = "weir1:AQIDBAUGBwgJCgsMDQ4PEN4HCgECgAEDAbwFAgADLgDpB8cBAwWCULh8KZOPmz4vmQAAAAAACgAAAHjvRts3UdjpmQAAAAAAbgAAAANWQIJI"

func TestDecodeReadsStoredCursors(t *testing.T) {
	if actual, err := Decode(storedCursorMetadata, testTopicID, 990); err != nil || !reflect.DeepEqual(actual, mapWithCursors) {
		t.Fatalf("Decode returned %v and error %v; expected %v, which now encodes as %s", actual, err, mapWithCursors, mapWithCursors.Encode(testTopicID))
	}
}

// encodeWithTrailer returns the metadata of m, which has no trailer, with this one.
func encodeWithTrailer(m Map, trailer []byte) string {
	raw := append(appendList(slices.Clone(testTopicID[:]), m.Unfinished, m.End), trailer...)
	return prefix + base64.RawStdEncoding.EncodeToString(binary.BigEndian.AppendUint32(raw, crc32.Checksum(raw, castagnoli)))
}

func TestUnknownSectionsAndCursorSchemesSkipNoRecord(t *testing.T) {
	prefixMap := Map{Base: 990, End: 1000, Unfinished: []int64{990}}
	extended := Map{Base: 990, End: 1200, Unfinished: mapWithCursors.Unfinished, Cursors: mapWithCursors.Cursors}
	section := extended.encodeCursorSection(prefixMap)
	for name, c := range map[string]struct {
		trailer  []byte
		expected Map
	}{
		"unknown section first": {appendSection(appendSection(nil, 200, []byte("later")), cursorTag, section), extended},
		"unknown scheme":        {appendSection(nil, cursorTag, append([]byte{keyScheme + 1}, section[1:]...)), prefixMap},
		"partial cursor":        {appendSection(nil, cursorTag, section[:len(section)-1]), prefixMap},
		"partial section":       {appendSection(nil, cursorTag, section)[:20], prefixMap},
	} {
		if actual, err := Decode(encodeWithTrailer(prefixMap, c.trailer), testTopicID, 990); err != nil || !reflect.DeepEqual(actual, c.expected) {
			t.Errorf("%s: Decode returned %v and error %v; expected %v", name, actual, err, c.expected)
		}
	}
}

// drawFullMapWithCursors returns a map that uses all of MaxCapacity.
func drawFullMapWithCursors(t *rapid.T) Map {
	const start = 1 << 42
	cursorCount, gap := rapid.IntRange(1, MaxCursors).Draw(t, "cursors"), rapid.SampledFrom([]int64{1, 2, 100, 1 << 20}).Draw(t, "gap")
	m := Map{Base: start, End: start, KeyOrdered: true, Truncation: Truncation{Count: 200, Offset: start}}
	for MaxCapacity.SubtractCursors(cursorCount).Fits(len(m.Unfinished)+1, m.End+gap-start) {
		m.Unfinished, m.End = append(m.Unfinished, m.End), m.End+gap
	}
	for i := range cursorCount {
		offset := rapid.Int64Range(start-rapid.SampledFrom([]int64{0, 1 << 40}).Draw(t, "distance"), m.End-1).Draw(t, "offset")
		m.Base, m.Cursors = min(m.Base, offset), append(m.Cursors, Cursor{Key: uint64(2*i + 1), Offset: offset, Count: 1})
	}
	SortCursors(m.Cursors)
	return m
}

func TestFullMapWithCursorsRoundTripsAndShrinks(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawFullMapWithCursors(t)
		metadata := m.Encode(testTopicID)
		if decoded, err := Decode(metadata, testTopicID, m.Base); err != nil || len(metadata) > MaxLength || !reflect.DeepEqual(decoded, m) {
			t.Fatalf("metadata of %d bytes decodes to another map, or with error %v", len(metadata), err)
		}

		length := rapid.IntRange(MinLength, MaxLength).Draw(t, "length")
		metadata = m.Shrink(CapacityOf(length)).Encode(testTopicID)
		shrunken, err := Decode(metadata, testTopicID, m.Base)
		if err != nil || len(metadata) > length {
			t.Fatalf("shrunken metadata has %d bytes, with error %v; expected at most %d", len(metadata), err, length)
		}
		for _, cursor := range m.Cursors {
			for _, offset := range []int64{cursor.Offset - 1, cursor.Offset, shrunken.End - 1, shrunken.End} {
				if expected := offset < shrunken.End && m.IsFinished(offset, cursor.Key); shrunken.IsFinished(offset, cursor.Key) != expected {
					t.Fatalf("in the map shrunk to end at %d, IsFinished(%d, %d) is not %t", shrunken.End, offset, cursor.Key, expected)
				}
			}
		}
	})
}
