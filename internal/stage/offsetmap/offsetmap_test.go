package offsetmap

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"flag"
	"hash/crc32"
	"os"
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

var testTopicID = [16]byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // The seed is a default, which the command-line flag overrides.
	os.Exit(m.Run())
}

// newFullMap returns a map filled to capacity with unfinished offsets, separated by gaps in
// rotation.
func newFullMap(base int64, gaps []int64) Map {
	m := Map{Base: base, End: base + 1, Unfinished: []int64{base}}
	for i := 0; ; i++ {
		next := m.End + gaps[i%len(gaps)]
		if !Fits(len(m.Unfinished)+1, next+1-base) {
			return m
		}
		m.Unfinished, m.End = append(m.Unfinished, next), next+1
	}
}

func TestAnySubsetOfAFullMapRoundTrips(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		maxGap := rapid.SampledFrom([]int64{0, 3, 100, 1 << 20, 1 << 40}).Draw(t, "widest")
		gaps := rapid.SliceOfN(rapid.Int64Range(0, maxGap), 1, 20).Draw(t, "gaps")
		m := newFullMap(rapid.Int64Range(0, 1<<60).Draw(t, "base"), gaps)

		finished := rapid.SliceOfN(rapid.Bool(), 1, 20).Draw(t, "finished")
		var unfinished []int64
		for i, offset := range m.Unfinished {
			if !finished[i%len(finished)] {
				unfinished = append(unfinished, offset)
			}
		}
		if m.Unfinished, m.Base = unfinished, m.End; len(unfinished) > 0 {
			m.Base = unfinished[0]
		}

		encoded := m.Encode(testTopicID)
		if len(encoded) > MaxLength || slices.ContainsFunc([]byte(encoded), func(b byte) bool { return b <= ' ' || b > '~' }) {
			t.Fatalf("the metadata has %d bytes: %q; expected printable ASCII within MaxLength", len(encoded), encoded)
		}
		if decoded, err := Decode(encoded, testTopicID, m.Base); err != nil || !reflect.DeepEqual(decoded, m) {
			t.Fatalf("Decode returned %v and error %v; expected %v", decoded, err, m)
		}
	})
}

func TestFitsAtCapacityLimits(t *testing.T) {
	for _, c := range []struct {
		unfinished int
		span       int64
		fits       bool
	}{
		{23_000, 23_000, true},
		{24_000, 24_000, false},
		{1, 1 << 60, true},
		{1000, 1_000_000_000, true},
		{5500, 27_500, true},
		{7000, 35_000, false},
	} {
		if Fits(c.unfinished, c.span) != c.fits {
			t.Errorf("Fits(%d, %d) is %v; expected %v", c.unfinished, c.span, !c.fits, c.fits)
		}
	}
}

// Consumer groups have stored metadata in this format, so every later release must decode
// it.
const storedMetadata = "weir1:AQIDBAUGBwgJCgsMDQ4PEOgHyAEEBYIJQuDfrIw6"

func TestDecodeReadsFormatVersion1(t *testing.T) {
	expected := Map{Base: 1000, End: 1200, Unfinished: []int64{1000, 1001, 1007, 1150}}
	if got, err := Decode(storedMetadata, testTopicID, 1000); err != nil || !reflect.DeepEqual(got, expected) {
		t.Fatalf("Decode returned %v and error %v; expected %v, which now encodes as %s", got, err, expected, expected.Encode(testTopicID))
	}
}

func TestInvalidMetadataFallsBackToTheCommittedOffset(t *testing.T) {
	for name, c := range map[string]struct {
		metadata  string
		topic     [16]byte
		committed int64
		expected  error
	}{
		"none":           {"", testTopicID, 1000, ErrUnknownFormat},
		"another client": {"kgo-1f0e", testTopicID, 1000, ErrUnknownFormat},
		"a later format": {"weir2:" + storedMetadata[len(prefix):], testTopicID, 1000, ErrUnknownFormat},
		"truncated":      {storedMetadata[:len(storedMetadata)-4], testTopicID, 1000, ErrCorrupt},
		"changed":        {storedMetadata[:30] + "x" + storedMetadata[31:], testTopicID, 1000, ErrCorrupt},
		"recreated":      {storedMetadata, [16]byte{9}, 1000, ErrTopicMismatch},
		"rewound":        {storedMetadata, testTopicID, 400, ErrOffsetMismatch},
	} {
		if got, err := Decode(c.metadata, c.topic, c.committed); !errors.Is(err, c.expected) || !reflect.DeepEqual(got, At(c.committed)) {
			t.Errorf("%s: Decode returned %v and error %v; expected error %v", name, got, err, c.expected)
		}
	}
}

// FuzzDecode appends a valid checksum to its input, so that it reaches parseList.
func FuzzDecode(f *testing.F) {
	cursorsAtBase := mapWithCursors
	cursorsAtBase.Base, cursorsAtBase.Unfinished = 1000, mapWithCursors.Unfinished[1:]
	for _, metadata := range []string{storedMetadata, cursorsAtBase.Encode(testTopicID)} {
		raw, _ := base64.RawStdEncoding.DecodeString(metadata[len(prefix):])
		f.Add(raw[len(testTopicID) : len(raw)-crc32.Size])
	}
	f.Add([]byte{0xe8, 0x07, 0xff, 0xff, 0x7f, 2, 200, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, body []byte) {
		raw := slices.Concat(testTopicID[:], body)
		raw = binary.BigEndian.AppendUint32(raw, crc32.Checksum(raw, castagnoli))
		m, err := Decode(prefix+base64.RawStdEncoding.EncodeToString(raw), testTopicID, 1000)
		reencoded := m.Encode(testTopicID)
		if got, decodeErr := Decode(reencoded, testTopicID, 1000); decodeErr != nil || len(reencoded) > MaxLength || !reflect.DeepEqual(got, m) {
			t.Fatalf("map %v (decoded with error %v) changed or exceeded MaxLength when encoded again; the second Decode returned error %v", m, err, decodeErr)
		}
	})
}
