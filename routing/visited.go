package routing

import "slices"

// maxScanned is the size up to which scanning a list beats hashing. Beyond it a map takes over.
const maxScanned = 32

// visited is a set that keeps its order of arrival, and its memory from one use to the next.
type visited[T any] struct {
	list   []*T
	beyond map[*T]struct{} // those after the first maxScanned
}

// add reports whether the element is new.
func (v *visited[T]) add(element *T) bool {
	if slices.Contains(v.list[:min(len(v.list), maxScanned)], element) {
		return false
	}
	if len(v.list) >= maxScanned {
		if _, seen := v.beyond[element]; seen {
			return false
		}
		if v.beyond == nil {
			v.beyond = map[*T]struct{}{}
		}
		v.beyond[element] = struct{}{}
	}
	v.list = append(v.list, element)
	return true
}

func (v *visited[T]) reset() {
	if len(v.list) > maxScanned {
		clear(v.beyond)
	}
	clear(v.list)
	v.list = v.list[:0]
}
