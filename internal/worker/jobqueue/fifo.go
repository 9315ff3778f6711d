package jobqueue

import "slices"

// A fifo is a first-in, first-out queue that reuses its memory. The zero value is empty.
type fifo[T any] struct {
	items []T
	head  int
}

func (f *fifo[T]) len() int { return len(f.items) - f.head }

func (f *fifo[T]) peek() T { return f.items[f.head] }

func (f *fifo[T]) push(item T) {
	if f.head > f.len() {
		f.compact()
	}
	f.items = append(f.items, item)
}

func (f *fifo[T]) pop() (item T) {
	item, f.items[f.head] = f.items[f.head], item
	f.head++
	return item
}

func (f *fifo[T]) deleteFunc(shouldDelete func(T) bool) {
	f.compact()
	f.items = slices.DeleteFunc(f.items, shouldDelete)
}

func (f *fifo[T]) compact() { f.items, f.head = slices.Delete(f.items, 0, f.head), 0 }
