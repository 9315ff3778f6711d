package offsetmap

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
)

func TestShrinkReturnsAPrefixThatFits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		original := Map{Base: 1 << 40, End: 1<<40 + 2 + random.Int64N(20000)}
		density := random.Float64()
		for offset := original.Base; offset < original.End-1; offset++ {
			if offset == original.Base || random.Float64() < density {
				original.Unfinished = append(original.Unfinished, offset)
			}
		}
		length := MinLength + random.IntN(1500)
		metadata := original.Shrink(CapacityOf(length)).Encode([16]byte{1})
		shrunken, err := Decode(metadata, [16]byte{1}, original.Base)
		if err != nil || len(metadata) > length {
			t.Fatalf("metadata has %d bytes, with error %v; expected at most %d", len(metadata), err, length)
		}
		count, _ := slices.BinarySearch(original.Unfinished, shrunken.End)
		if shrunken.End > original.End || !slices.Equal(shrunken.Unfinished, original.Unfinished[:count]) {
			t.Fatalf("the map up to %d is not a prefix of the original", shrunken.End)
		}
	}
}

func TestTruncateLeavesLaterOffsetsUnfinished(t *testing.T) {
	original := Map{Base: 2, End: 10, Unfinished: []int64{2, 3, 6}}
	for end, expected := range map[int64]Map{
		1: At(1), 2: At(2), 4: At(2), 5: {Base: 2, End: 5, Unfinished: []int64{2, 3}},
		7: {Base: 2, End: 6, Unfinished: []int64{2, 3}}, 8: {Base: 2, End: 8, Unfinished: []int64{2, 3, 6}}, 12: original,
	} {
		if m := original.Truncate(end); m.Base != expected.Base || m.End != expected.End || !slices.Equal(m.Unfinished, expected.Unfinished) {
			t.Errorf("Truncate(%d) is %v; expected %v", end, m, expected)
		}
	}
}

func TestTruncationTrailerRoundTrip(t *testing.T) {
	for _, expected := range []Map{At(7), {Base: 2, End: 40, Unfinished: []int64{2, 9, 30}}} {
		expected.Truncation = Truncation{Count: 300, Offset: 1 << 40}
		actual, err := Decode(expected.Encode([16]byte{}), [16]byte{}, expected.Base)
		if err != nil || !reflect.DeepEqual(actual, expected) {
			t.Errorf("decoded %+v with error %v; expected %+v", actual, err, expected)
		}
	}
}
