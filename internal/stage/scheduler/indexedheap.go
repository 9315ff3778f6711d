package scheduler

import "slices"

// A heapElement stores its own index, which heap.Fix and heap.Remove require.
type heapElement[T any] interface {
	isBefore(other T) bool
	setHeapIndex(index int) // The index is -1 once the element has been removed.
}

// An indexedHeap implements heap.Interface.
type indexedHeap[T heapElement[T]] []T

func (h indexedHeap[T]) Len() int           { return len(h) }
func (h indexedHeap[T]) Less(i, j int) bool { return h[i].isBefore(h[j]) }

func (h indexedHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].setHeapIndex(i)
	h[j].setHeapIndex(j)
}

func (h *indexedHeap[T]) Push(value any) {
	element := value.(T)
	element.setHeapIndex(len(*h))
	*h = append(*h, element)
}

func (h *indexedHeap[T]) Pop() any {
	last := len(*h) - 1
	element := (*h)[last]
	element.setHeapIndex(-1)
	*h = slices.Delete(*h, last, last+1)
	return element
}
