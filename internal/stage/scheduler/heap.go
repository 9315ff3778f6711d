package scheduler

// A heapKind classifies heaps. A keyQueue can be in one heap of each kind at a time.
type heapKind int

const (
	stateHeap  heapKind = iota // stateHeap is the kind of readyQueues, backoffQueues, dueRetries, crashSuspects, heldQueues and holds.queues.
	lengthHeap                 // lengthHeap is the kind of longQueues, a worker's followerQueues and a flow's readyQueues.
)

type heapPosition struct {
	heap  *keyQueueHeap
	index int
}

// A keyQueueHeap is a min-heap by priority. Priorities are stored inline, so that
// comparisons do not dereference the queues.
type keyQueueHeap struct {
	kind  heapKind
	items []heapItem
}

type heapItem struct {
	priority int64
	queue    *keyQueue
}

func (h *keyQueueHeap) len() int { return len(h.items) }

func (h *keyQueueHeap) peek() *keyQueue {
	if len(h.items) == 0 {
		return nil
	}
	return h.items[0].queue
}

// put inserts queue or updates its priority, and removes it from any other heap of the same
// kind.
func (h *keyQueueHeap) put(queue *keyQueue, priority int64) {
	position := &queue.heapPositions[h.kind]
	if position.heap != h {
		queue.removeFromHeap(h.kind)
		*position = heapPosition{h, len(h.items)}
		h.items = append(h.items, heapItem{})
	} else if h.items[position.index].priority == priority {
		return
	}
	h.sift(position.index, heapItem{priority, queue})
}

// insertIfAbsent is put, except that a queue that is already in h keeps its priority.
func (h *keyQueueHeap) insertIfAbsent(queue *keyQueue, priority int64) {
	if queue.heapPositions[h.kind].heap != h {
		h.put(queue, priority)
	}
}

func (queue *keyQueue) removeFromHeap(r heapKind) {
	position := queue.heapPositions[r]
	if position.heap == nil {
		return
	}
	queue.heapPositions[r] = heapPosition{}
	h, end := position.heap, len(position.heap.items)-1
	last := h.items[end]
	h.items[end] = heapItem{}
	h.items = h.items[:end]
	if position.index < end {
		h.sift(position.index, last)
	}
}

// sift stores item, moving it up or down from the vacant index i to restore the heap order.
func (h *keyQueueHeap) sift(i int, item heapItem) {
	for i > 0 && item.priority < h.items[(i-1)/2].priority {
		h.set(i, h.items[(i-1)/2])
		i = (i - 1) / 2
	}
	for child := 2*i + 1; child < len(h.items); child = 2*i + 1 {
		if child+1 < len(h.items) && h.items[child+1].priority < h.items[child].priority {
			child++
		}
		if item.priority <= h.items[child].priority {
			break
		}
		h.set(i, h.items[child])
		i = child
	}
	h.set(i, item)
}

func (h *keyQueueHeap) set(i int, item heapItem) {
	h.items[i] = item
	item.queue.heapPositions[h.kind].index = i
}
