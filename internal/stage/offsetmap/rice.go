package offsetmap

import "math"

// chooseRiceParameter returns the k that minimizes the worst-case size of count gaps within
// span, and that size in bits. With k = 0 the code is a plain bitmap.
func chooseRiceParameter(count, span int64) (k byte, bits int64) {
	size := func(k byte) int64 { return count*int64(k+1) + (span-count)>>k }
	for size(k+1) < size(k) {
		k++
	}
	return k, size(k)
}

// A riceWriter writes n as n>>k zeros, a one, and the low k bits of n.
type riceWriter struct {
	bytes    []byte
	k        byte
	freeBits byte // freeBits is the number of unused bits in the last byte.
}

func (w *riceWriter) writeValue(n int64) {
	for range n >> w.k {
		w.writeBit(0)
	}
	w.writeBit(1)
	for shift := w.k; shift > 0; shift-- {
		w.writeBit(byte(n>>(shift-1)) & 1)
	}
}

func (w *riceWriter) writeBit(b byte) {
	if w.freeBits == 0 {
		w.bytes, w.freeBits = append(w.bytes, 0), 8
	}
	w.freeBits--
	w.bytes[len(w.bytes)-1] |= b << w.freeBits
}

type riceReader struct {
	bytes     []byte
	k         byte
	bitOffset int // bitOffset is the number of bits that have been read.
}

func (r *riceReader) readValue() (n int64, ok bool) {
	for {
		b, ok := r.readBit()
		if !ok {
			return 0, false
		}
		if b == 1 {
			break
		}
		n++
	}
	for range r.k {
		b, ok := r.readBit()
		if !ok || n > math.MaxInt64/2 {
			return 0, false
		}
		n = n<<1 | b
	}
	return n, true
}

func (r *riceReader) readBit() (b int64, ok bool) {
	if r.bitOffset/8 >= len(r.bytes) {
		return 0, false
	}
	b = int64(r.bytes[r.bitOffset/8]>>(7-r.bitOffset%8)) & 1
	r.bitOffset++
	return b, true
}
