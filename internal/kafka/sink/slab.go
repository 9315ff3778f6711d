package sink

import "reflect"

const maxSlabBytes = 8 << 20

// A Slab is an arena that is reused for each write batch. Its capacity doubles until it
// holds a whole batch, up to maxSlabBytes.
type Slab[T any] []T

// Allocate returns n items, for the caller to overwrite.
func (s *Slab[T]) Allocate(n int) []T {
	if cap(*s)-len(*s) < n {
		*s = make([]T, 0, max(n, min(2*cap(*s), s.limit())))
	}
	start := len(*s)
	*s = (*s)[:start+n]
	return (*s)[start : start+n : start+n]
}

// Reset invalidates all allocated items, so that their memory can be reused.
func (s *Slab[T]) Reset() {
	if *s = (*s)[:0]; cap(*s) > s.limit() {
		*s = nil
	}
}

func (*Slab[T]) limit() int { return maxSlabBytes / int(reflect.TypeFor[T]().Size()) }
