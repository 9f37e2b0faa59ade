package machine

// heap is a binary min-heap. Unlike container/heap it does not box its items.
type heap[T any] struct {
	items []T
	less  func(a, b T) bool
	// place, if set, returns where an item keeps its position, for fix and remove.
	place func(T) *int32
}

// absent is the position of an item that is not in the heap.
const absent = -1

func (h *heap[T]) len() int { return len(h.items) }

func (h *heap[T]) top() T { return h.items[0] }

func (h *heap[T]) push(item T) {
	h.items = append(h.items, item)
	h.sift(len(h.items)-1, item)
}

func (h *heap[T]) remove(at int32) {
	if h.place != nil {
		*h.place(h.items[at]) = absent
	}
	end := len(h.items) - 1
	last := h.items[end]
	clear(h.items[end:])
	h.items = h.items[:end]
	if int(at) < end {
		h.sift(int(at), last)
	}
}

// fix restores the order after the key of one item has changed.
func (h *heap[T]) fix(at int32) {
	if len(h.items) > 1 {
		h.sift(int(at), h.items[at])
	}
}

// include adds or removes an item, so that it is in the heap exactly if it is wanted.
func (h *heap[T]) include(item T, wanted bool) {
	switch at := *h.place(item); {
	case wanted && at == absent:
		h.push(item)
	case !wanted && at != absent:
		h.remove(at)
	}
}

// sift moves the gap at this position up or down to where item belongs, and puts it there.
func (h *heap[T]) sift(at int, item T) {
	for at > 0 && h.less(item, h.items[(at-1)/2]) {
		h.put(at, h.items[(at-1)/2])
		at = (at - 1) / 2
	}
	for child := 2*at + 1; child < len(h.items); child = 2*at + 1 {
		if child+1 < len(h.items) && h.less(h.items[child+1], h.items[child]) {
			child++
		}
		if !h.less(h.items[child], item) {
			break
		}
		h.put(at, h.items[child])
		at = child
	}
	h.put(at, item)
}

func (h *heap[T]) put(at int, item T) {
	h.items[at] = item
	if h.place != nil {
		*h.place(item) = int32(at)
	}
}

// trim frees the room that the heap does not use.
func (h *heap[T]) trim() { h.items = append([]T(nil), h.items...) }
